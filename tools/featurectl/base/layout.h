/* Pieces of a line that is 80 columns wide. Each is returned by value, to stand in a printf. */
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

/* Any bytes, escaped, in exactly `width` columns. A long path loses its start, which says least. */
struct piece layout_cell(const char *bytes, int width);

struct piece layout_number(uint64_t number);                  /* "28,000" */
struct piece layout_count(uint64_t number, const char *noun); /* "1 file", "28,000 files" */
struct piece layout_amount(uint64_t files, uint64_t bytes);   /* "3 files (1.5 GiB)" */
struct piece layout_rate(uint64_t bytes, double seconds);     /* "1.1 GiB/s" */

/* These round down, so that only the whole of something looks complete. */
int layout_percent(uint64_t part, uint64_t whole);
struct piece layout_bar(uint64_t part, uint64_t whole, int width);
