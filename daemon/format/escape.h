/* Backslash escapes, as Python writes them in .npy headers and in pickle protocol 0. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { ESCAPE_MAX_CODE = 0x10ffff };

/*
 * Reads an escape that repr() writes. `*at` is after the backslash, and is moved past the escape.
 * False if it is not valid.
 */
bool escape_read(const uint8_t **at, const uint8_t *end, uint32_t *code);

/* Writes up to 4 bytes, and returns their end. */
uint8_t *escape_put_utf8(uint8_t *out, uint32_t code);
