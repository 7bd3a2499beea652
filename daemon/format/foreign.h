/* Common formats that we do not read. They are recognised only so that a refusal can name them. */
#pragma once

#include "daemon/format/zip.h"

/* These return words that can follow "it is", or NULL. */
const char *foreign_name(const uint8_t *start, size_t size);
const char *foreign_zip_name(const struct zip *zip);
