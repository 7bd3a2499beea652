/*
 * Formats parts of an 80-column line. Each is returned by value, so it can be a printf() argument.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { LAYOUT_COLUMNS = 80 };

struct piece {
    char text[4 * LAYOUT_COLUMNS + 1];
};

/* Learns from the locale whether bars may be drawn with block characters. */
void layout_init(void);

__attribute__((format(printf, 1, 2))) struct piece layout_format(const char *format, ...);

/* The columns that `size` bytes of escaped text take. */
int layout_width(const char *text, size_t size);

/*
 * Escapes `bytes` and pads or cuts them to exactly `width` columns. It cuts from the start, which
 * is the least useful part of a path.
 */
struct piece layout_cell(const char *bytes, int width);

struct piece layout_number(uint64_t number);                  /* "28,000" */
struct piece layout_count(uint64_t number, const char *noun); /* "1 file", "28,000 files" */
struct piece layout_amount(uint64_t files, uint64_t bytes);   /* "3 files (1.5 GiB)" */
struct piece layout_rate(uint64_t bytes, double seconds);     /* "1.1 GiB/s" */

/* These round down, so they show 100% or a full bar only if `part` is the whole. */
int layout_percent(uint64_t part, uint64_t whole);
struct piece layout_bar(uint64_t part, uint64_t whole, int width);
