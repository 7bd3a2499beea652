/* NumPy's .npz: a zip archive of .npy files. */
#pragma once

#include "daemon/format/value.h"
#include "daemon/format/zip.h"

bool npz_recognise(const struct zip *zip);

/* Returns a dict of the members. One that is not an .npy is bytes, as it is to NumPy. */
struct value *npz_read(struct parser *parser, struct zip *zip);
