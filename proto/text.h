/* File names are bytes. This makes them safe for a terminal, a log or a JSON string. */
#pragma once

/*
 * Returns a malloc()ed copy in valid UTF-8, or NULL. Each byte that is not UTF-8 becomes \xNN, and
 * with TEXT_FOR_TERMINAL so does each byte of a control character.
 */
enum text_purpose {
    TEXT_FOR_JSON,
    TEXT_FOR_TERMINAL,
};

char *text_escape(const char *bytes, enum text_purpose purpose);
