/*
 * The one error convention. A function that can fail returns 0, or a negative errno. Where the
 * number cannot name the cause, it also fills a `struct error` with a sentence for a person.
 * Codes cross the socket unchanged, and these carry a meaning of their own:
 *
 *   EBADMSG    the file is not in a format that we read, or is damaged
 *   ENOKEY     the file has no array of that name
 *   ERANGE     an index is out of range
 *   EXDEV      the path is outside every source
 *   EHOSTDOWN  the daemon or the source is away; asking again may work
 *   ESTALE     the file changed while it was being read; start again from its name
 *   EPROTO     the peer broke the protocol
 */
#pragma once

enum { ERROR_TEXT_SIZE = 1024 };

struct error {
    int code;
    char text[ERROR_TEXT_SIZE];
};

/* Fills `error` and returns `code`, which is negative. */
__attribute__((format(printf, 3, 4))) int error_set(struct error *error, int code,
                                                    const char *format, ...);

/* As error_set() with -errno, and with errno's own words after a colon. */
__attribute__((format(printf, 2, 3))) int error_from_errno(struct error *error, const char *format,
                                                           ...);

/* What a negative code means: strerror(), but in our own words where the meaning is our own. */
const char *error_meaning(int code);
