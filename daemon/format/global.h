/*
 * The names that a pickle may use. Each has a C function in place of the Python one, and that
 * function only builds data.
 */
#pragma once

#include "daemon/format/value.h"

struct global {
    const char *module;
    const char *name;
    struct value *(*call)(struct parser *parser, struct value *arguments);
    bool weights_only; /* every version of PyTorch allows it with weights_only=True */
};

/* A global that is not on the list is hidden (value.h), and so is whatever is made from it. */
struct value *global_find(struct parser *parser, const char *module, const char *name);

/* Pickle's REDUCE and BUILD. */
struct value *global_call(struct parser *parser, struct value *callable, struct value *arguments);
void global_set_state(struct parser *parser, struct value *object, struct value *state);
