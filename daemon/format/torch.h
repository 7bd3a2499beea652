/*
 * What torch.save() writes: a pickle whose tensors are views of storages, which it names by
 * persistent ids. In a zip archive each storage is a member. In the legacy format they follow the
 * pickle. A tensor in a plain pickle carries its storage as a whole legacy file, in bytes.
 */
#pragma once

#include "daemon/format/pickle.h"
#include "daemon/format/zip.h"

bool torch_recognise_zip(const struct zip *zip);
struct value *torch_read_zip(struct parser *parser, struct zip *zip);

/*
 * A legacy file is recognised by its first pickle. torch_read_legacy() continues after that pickle.
 */
bool torch_recognise_legacy(const struct value *first);
struct value *torch_read_legacy(struct parser *parser, struct pickle_stream *stream);

/* Pickle's BINPERSID. `storages` may be NULL. */
struct value *torch_storage(struct parser *parser, struct torch_storages *storages,
                            struct value *id);

/* Returns the dtype or the class of storage that a global names, or NULL. */
struct value *torch_type(struct parser *parser, const char *module, const char *name);

/* The replacements for PyTorch's globals (global.h). */
struct value *torch_tensor_v2(struct parser *parser, struct value *arguments);
struct value *torch_tensor_v3(struct parser *parser, struct value *arguments);
struct value *torch_parameter(struct parser *parser, struct value *arguments);
struct value *torch_size(struct parser *parser, struct value *arguments);
struct value *torch_device(struct parser *parser, struct value *arguments);
struct value *torch_load_from_bytes(struct parser *parser, struct value *arguments);
