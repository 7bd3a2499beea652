/*
 * How errors are reported. A function that can fail returns 0, or a negative errno. If the number
 * alone does not explain the cause, the function also fills a `struct error` with a sentence for
 * the user. Codes are sent over the socket unchanged. These have a special meaning:
 *
 *   EBADMSG    the file is not in a format that we read, or is damaged
 *   ENOKEY     the file has no array of that name
 *   ERANGE     an index is out of range
 *   EXDEV      the path is outside every source
 *   EHOSTDOWN  the daemon or the source is not answering; asking again may work
 *   ESTALE     the file changed while it was being read; look up its name again
 *   ENOMSG     the file has no result from that decoder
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

/* Like error_set() with -errno. It adds a colon and strerror(errno) to the text. */
__attribute__((format(printf, 2, 3))) int error_from_errno(struct error *error, const char *format,
                                                           ...);

/*
 * The text for a negative code: our own for EXDEV, EHOSTDOWN, ESTALE and ENOMSG, and otherwise
 * strerror().
 */
const char *error_meaning(int code);
