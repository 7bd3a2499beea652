/*
 * Gives a key to each array in a value, and adds the arrays to the table.
 *
 * A dict's keys and a sequence's positions become the parts of a key. But if all the items of a
 * list have the same structure, the list adds a dimension and not a part. Its items are then
 * visited together, as a column (column.h), and each column of leaves is stacked into one array.
 * The table records where such lists were, so that clients can find their positions too.
 */
#pragma once

#include "daemon/format/value.h"

/* `root` must have passed value_validate(). */
void keys_publish(struct parser *parser, struct value *root);
