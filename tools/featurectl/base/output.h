/*
 * Everything that featurectl says. A verb prints lines for people and hands over a document for
 * programs, and --json decides which of the two reaches stdout. Every line is escaped whole on its
 * way out, so no file's name can move the cursor or forge a line.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#define PRINTF_LIKE(n) __attribute__((format(printf, n, (n) + 1)))

/* A negative status asks to end by that signal, which is how a shell knows to stop its script. */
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

/* Ends the output with "..." on what would be its last line, counting from here. */
void output_limit_lines(size_t count);

/* Prose on stdout, folded at spaces into a column that starts at `indent`, beside `label`. */
PRINTF_LIKE(3) void output_prose(const char *label, int indent, const char *format, ...);

/* One line on stderr, after the program's name. */
PRINTF_LIKE(1) void output_note(const char *format, ...);

/* Draws over the terminal's last line on stderr. The next note wipes it, as does "". */
void output_transient(const char *text);

/* A note that returns `status`. The first one is also the document's "error". */
PRINTF_LIKE(2) int output_fail(int status, const char *format, ...);

/* Names a file on stderr, and adds it to `reply`'s "failed" and "failures" as the daemon would. */
void output_fail_file(json_t *reply, const char *path, int code, const char *cause);

/* Names each of a reply's "failures" on stderr, and returns the exit status that they call for. */
int output_failures(const json_t *reply);

/* Keeps a reference to the object that --json prints. */
void output_document(json_t *document);

/* Prints the document. Returns `status`, or a failure if stdout could not be written. */
int output_finish(int status);
