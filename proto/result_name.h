/*
 * A result is what a user's decoder made of a source file. Its name is "PATH//TAG", which is used
 * wherever a path is: in the index, and in requests. No path in normal form contains "//", so a
 * result's name is never that of a file.
 *
 * A tag is "NAME:DIGEST". NAME is the decoder's name, in UTF-8. DIGEST is 32 hex digits, which the
 * client computes from the decoder. The daemon only compares it.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define RESULT_SEPARATOR "//"

enum {
    RESULT_MAX_DECODER_NAME = 100,
    RESULT_DIGEST_DIGITS = 32,
    RESULT_MAX_TAG = RESULT_MAX_DECODER_NAME + 1 + RESULT_DIGEST_DIGITS,
};

/* The tag in a result's name, or NULL if `name` is a file's path. */
const char *result_name_tag(const char *name);

/* The length of the source's path in a result's name, or the whole length of a file's path. */
size_t result_name_path_length(const char *name);

bool result_tag_is_valid(const char *tag);

/* The length of the decoder's name in a valid tag. */
size_t result_tag_name_length(const char *tag);

bool result_tag_has_name(const char *tag, const char *name);
