/* safetensors: the length of a JSON header, the header, and then the tensors with no gaps. */
#pragma once

#include "daemon/format/value.h"

bool safetensors_recognise(const uint8_t *start, size_t size);

/* Returns a dict of arrays, in the order of their bytes. */
struct value *safetensors_read(struct parser *parser, struct blob *file);
