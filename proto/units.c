#include "proto/units.h"

#include <ctype.h>
#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

enum { UNIT_SIZE = 8 };

/* Splits "1.5 GiB" into its number and unit. It avoids strtod(), which depends on the locale. */
static bool split(const char *text, double *number, char unit[UNIT_SIZE])
{
    double scale = 1;
    bool fraction = false;
    bool digits = false;
    char extra;

    *number = 0;
    for (text += strspn(text, " \t");; text++) {
        if (*text == '.' && !fraction) {
            fraction = true;
        } else if (isdigit((unsigned char)*text)) {
            *number = *number * 10 + (*text - '0');
            scale *= fraction ? 10 : 1;
            digits = true;
        } else {
            break;
        }
    }
    *number /= scale;
    unit[0] = '\0';
    return digits && sscanf(text, "%7s %c", unit, &extra) < 2;
}

static double size_unit(const char *unit, uint64_t whole)
{
    static const char prefixes[] = "KMGT";

    if (!*unit || strcasecmp(unit, "B") == 0)
        return 1;
    if (strcmp(unit, "%") == 0)
        return (double)whole / 100;

    const char *prefix = strchr(prefixes, toupper((unsigned char)*unit));
    if (!prefix || (unit[1] && strcasecmp(unit + 1, "B") != 0 && strcasecmp(unit + 1, "iB") != 0))
        return 0;
    return (double)(1ULL << 10 * (prefix - prefixes + 1));
}

int units_parse_size(const char *text, uint64_t whole, uint64_t *bytes, struct error *error)
{
    char unit[UNIT_SIZE];
    double number;

    if (!split(text, &number, unit) || size_unit(unit, whole) == 0)
        return error_set(error, -EINVAL, "\"%s\" is not a size such as 512M or 1.5G%s", text,
                         whole ? ", or a percentage" : "");
    if (unit[0] == '%' && number > 100)
        return error_set(error, -EINVAL, "\"%s\" is more than 100%%", text);
    number *= size_unit(unit, whole);
    if (!(number < 0x1p60))
        return error_set(error, -EINVAL, "\"%s\" is too large a size", text);
    *bytes = (uint64_t)number;
    return 0;
}

int units_parse_time(const char *text, double *seconds, struct error *error)
{
    static const struct {
        const char *name;
        double seconds;
    } units[] = {{"", 1}, {"s", 1}, {"m", 60}, {"h", 3600}, {"d", 86400}};
    char unit[UNIT_SIZE];
    double number;
    bool is_number = split(text, &number, unit);

    for (size_t i = 0; is_number && i < sizeof units / sizeof *units; i++) {
        if (strcasecmp(unit, units[i].name) != 0)
            continue;
        if (!(number * units[i].seconds < 1e9))
            return error_set(error, -EINVAL, "\"%s\" is too long a time", text);
        *seconds = number * units[i].seconds;
        return 0;
    }
    return error_set(error, -EINVAL, "\"%s\" is not a time such as 30, 90s, 5m, 4h or 2d", text);
}

struct units_text units_size(uint64_t bytes)
{
    static const char *const names[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    struct units_text result;
    double number = (double)bytes;
    int power = 0;

    for (; number >= 1000; power++)
        number /= 1024;
    snprintf(result.text, sizeof result.text, "%.*f %s", power > 0, number, names[power]);
    return result;
}

struct units_text units_time(double seconds)
{
    struct units_text result;
    unsigned whole = seconds < UINT32_MAX ? (unsigned)seconds : UINT32_MAX;

    if (whole < 60)
        snprintf(result.text, sizeof result.text, "%.*fs", whole < 10, seconds);
    else if (whole < 3600)
        snprintf(result.text, sizeof result.text, "%um %us", whole / 60, whole % 60);
    else if (whole < 86400)
        snprintf(result.text, sizeof result.text, "%uh %um", whole / 3600, whole / 60 % 60);
    else
        snprintf(result.text, sizeof result.text, "%ud %uh", whole / 86400, whole / 3600 % 24);
    return result;
}
