/*
 * Names the arrays in a value, and lists them in the table.
 *
 * A dict's keys and a sequence's positions become the parts of a key. But a list whose items are
 * all alike adds a dimension instead of a part: the walk goes on through all of its items at once,
 * as a column, and each column of leaves that it ends in is stacked into one array.
 */
#pragma once

#include "daemon/format/value.h"

/* The value has been surveyed. */
void keys_publish(struct parser *parser, struct value *root);
