/*
 * Recognises a pickle by its first bytes. Protocols 2 to 5 begin with their number. Protocols 0 and
 * 1 have no header, and raw data must not be taken for them, because a pickle is fetched whole. So
 * their opcodes are followed up to the first entry in the memo, which every pickler makes early.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { PICKLE_NEWEST_PROTOCOL = 5 };

bool pickle_start_recognise(const uint8_t *start, size_t size);
