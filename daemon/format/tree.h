/* Writes a value into the table as a tree (proto/tree.h). */
#pragma once

#include "daemon/format/value.h"

/* Returns the tree's offset. `root` must have passed value_validate(). */
uint64_t tree_write(struct parser *parser, struct value *root);
