/*
 * All output of featurectl. A verb prints lines for people, and also provides a JSON document for
 * programs. --json decides which of the two goes to stdout. Every line is escaped, so a file name
 * cannot move the cursor or add a false line.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#define PRINTF_LIKE(n) __attribute__((format(printf, n, (n) + 1)))

/*
 * A negative status means: end the process with that signal. A shell then knows that it should stop
 * its script too.
 */
enum exit_status {
    EXIT_DONE = 0,
    EXIT_FAILED = 1,
    EXIT_USAGE = 2,
    EXIT_NO_DAEMON = 3,

    /* As in a shell. */
    EXIT_CANNOT_RUN = 126,
    EXIT_NOT_FOUND = 127,
    EXIT_SIGNAL_BASE = 128,
};

void output_use_json(void);
bool output_is_json(void);

/* One line on stdout. */
PRINTF_LIKE(1) void output_line(const char *format, ...);
void output_gap(void);

/* Allows `count` more lines. The last of them is replaced by "...". */
void output_limit_lines(size_t count);

/* Prints `label`, and beside it text that is wrapped at spaces and indented by `indent`. */
PRINTF_LIKE(3) void output_prose(const char *label, int indent, const char *format, ...);

/* One line on stderr, after the program's name. */
PRINTF_LIKE(1) void output_note(const char *format, ...);

/* Overwrites the current terminal line on stderr. The next note erases it, and so does "". */
void output_transient(const char *text);

/* Prints a note and returns `status`. The first failure also becomes the document's "error". */
PRINTF_LIKE(2) int output_fail(int status, const char *format, ...);

/*
 * Prints a file's failure on stderr, and adds it to "failed" and "failures" in `reply`, in the
 * daemon's format.
 */
void output_fail_file(json_t *reply, const char *path, int code, const char *cause);

/* Prints each of a reply's "failures" on stderr. Returns EXIT_FAILED if there were any. */
int output_failures(const json_t *reply);

/* Keeps a reference to the object that --json prints. */
void output_document(json_t *document);

/* Prints the document. Returns `status`, or a failure if stdout could not be written. */
int output_finish(int status);
