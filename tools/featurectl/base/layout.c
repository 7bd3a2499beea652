#include "tools/featurectl/base/layout.h"

#include <inttypes.h>
#include <langinfo.h>
#include <locale.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

#include "daemon/common/alloc.h"
#include "proto/text.h"
#include "proto/units.h"

static bool has_blocks;

void layout_init(void)
{
    setlocale(LC_CTYPE, "");
    has_blocks = strcmp(nl_langinfo(CODESET), "UTF-8") == 0;
    /* Escaped text is UTF-8 whatever the locale, and is measured as such. */
    setlocale(LC_CTYPE, "C.UTF-8");
}

struct piece layout_format(const char *format, ...)
{
    struct piece piece;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(piece.text, sizeof piece.text, format, arguments);
    va_end(arguments);
    return piece;
}

/* Steps over one character, and returns its columns. */
static int step(const char **at)
{
    wchar_t character;
    int size = mbtowc(&character, *at, MB_CUR_MAX);
    int width = size > 0 ? wcwidth(character) : 1;

    *at += size > 0 ? size : 1;
    return width < 0 ? 1 : width;
}

int layout_width(const char *text, size_t size)
{
    int width = 0;

    for (const char *at = text; at < text + size;)
        width += step(&at);
    return width;
}

struct piece layout_cell(const char *bytes, int width)
{
    struct piece cell;
    char *text = alloc_check(text_escape(bytes, TEXT_FOR_TERMINAL));
    const char *end = text + strlen(text);
    const char *kept = text;
    const char *dots = "";
    int used = layout_width(text, (size_t)(end - text));

    /* Combining marks take bytes but no columns, so both are limited. */
    while (used + (int)strlen(dots) > width || end - kept > 2L * LAYOUT_COLUMNS) {
        used -= step(&kept);
        dots = "...";
    }
    snprintf(cell.text, sizeof cell.text, "%s%s%*s", dots, kept, width - used - (int)strlen(dots),
             "");
    free(text);
    return cell;
}

struct piece layout_number(uint64_t number)
{
    struct piece piece;
    char digits[24];
    char *out = piece.text;
    int count = snprintf(digits, sizeof digits, "%" PRIu64, number);

    for (int i = 0; i < count; i++) {
        if (i && (count - i) % 3 == 0)
            *out++ = ',';
        *out++ = digits[i];
    }
    *out = '\0';
    return piece;
}

struct piece layout_count(uint64_t number, const char *noun)
{
    return layout_format("%s %s%s", layout_number(number).text, noun, number == 1 ? "" : "s");
}

struct piece layout_amount(uint64_t files, uint64_t bytes)
{
    return layout_format("%s (%s)", layout_count(files, "file").text, units_size(bytes).text);
}

struct piece layout_rate(uint64_t bytes, double seconds)
{
    return layout_format("%s/s",
                         units_size(seconds > 0 ? (uint64_t)((double)bytes / seconds) : 0).text);
}

static int share(uint64_t part, uint64_t whole, int scale)
{
    if (!whole)
        return 0;
    return part >= whole ? scale : (int)((double)part * scale / (double)whole);
}

int layout_percent(uint64_t part, uint64_t whole)
{
    return share(part, whole, 100);
}

struct piece layout_bar(uint64_t part, uint64_t whole, int width)
{
    static const char *const marks[2][2] = {{".", "#"}, {"░", "█"}};
    struct piece bar = {""};
    char *out = bar.text;
    int full = share(part, whole, width);

    for (int i = 0; i < width; i++)
        out = stpcpy(out, marks[has_blocks][i < full]);
    return bar;
}
