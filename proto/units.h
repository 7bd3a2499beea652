/* Sizes and times as people write them. */
#pragma once

#include <stdint.h>

#include "proto/error.h"

/* "512", "1.5G", "64 MiB": powers of 1024, in any case. "10%" too, if `whole` is not 0. */
int units_parse_size(const char *text, uint64_t whole, uint64_t *bytes, struct error *error);

/* "90", "1.5m", "4h", "2d". */
int units_parse_time(const char *text, double *seconds, struct error *error);

/* Returned by value, so that a call can be an argument of printf(): units_size(n).text. */
struct units_text {
    char text[24];
};

struct units_text units_size(uint64_t bytes); /* "1.5 GiB" */
struct units_text units_time(double seconds); /* "3m 20s" */
