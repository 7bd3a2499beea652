/* safetensors: the length of a JSON header, the header, then the tensors end to end. */
#pragma once

#include "daemon/format/value.h"

bool safetensors_recognise(const uint8_t *start, size_t size);

/* Returns a dict of arrays, in the order of their bytes. */
struct value *safetensors_read(struct parser *parser, struct blob *file);
