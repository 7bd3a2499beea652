/* Arrays, scalars and dtypes in pickles, as NumPy 1 and 2 reduce them. */
#pragma once

#include "daemon/format/value.h"

/* The first two make an object without state. Pickle's BUILD then calls one of the other two. */
struct value *numpy_dtype(struct parser *parser, struct value *arguments);
struct value *numpy_reconstruct(struct parser *parser, struct value *arguments);
void numpy_set_dtype_state(struct parser *parser, struct value *object, struct value *state);
void numpy_set_array_state(struct parser *parser, struct value *object, struct value *state);

struct value *numpy_scalar(struct parser *parser, struct value *arguments);
struct value *numpy_frombuffer(struct parser *parser, struct value *arguments);

/* Whether a hidden global is one of NumPy's own subclasses that are pickled like their base. */
bool numpy_is_plain_subclass(const struct value *type);
