/*
 * A tree is the whole object that a file holds, as the format's own Python loader would build it.
 * It is stored inside the file's table (proto/table.h), and its offsets count from the table's
 * start. A plain .npy has no tree, because it is only one array.
 *
 * Nodes refer to their children by index, so an object that is used twice is one node. There are no
 * cycles, and no path from the root is longer than TREE_MAX_DEPTH.
 */
#pragma once

#include <stdint.h>

enum { TREE_MAX_DEPTH = 100 };

enum tree_flags {
    TREE_NEEDS_TRUST = 1 << 0, /* torch.load(weights_only=True) may refuse it, or warn */
    TREE_INEXACT = 1 << 1,     /* the Python loader's result may differ, but not in its values */
    /* With TREE_INEXACT: it is exact if the loader reads Python 2's strings as Latin-1. */
    TREE_EXACT_AS_LATIN1 = 1 << 2,
};

struct tree {
    uint64_t nodes;   /* struct tree_node[node_count]; the root is the last */
    uint64_t layouts; /* struct tree_layout[layout_count] */
    uint64_t end;     /* the file position after the Python loader has read the object */
    uint32_t node_count;
    uint32_t layout_count;
    uint32_t flags;
    uint32_t reserved;
};

enum tree_kind {
    /* `integer` or `real` is the value. */
    TREE_NONE,
    TREE_BOOL,
    TREE_INT,
    TREE_FLOAT,

    /* `count` bytes lie at `offset` in `place`. */
    TREE_STR, /* UTF-8, which may encode surrogates */
    TREE_BYTES,
    TREE_BYTEARRAY,

    /* The elements lie at `offset` in `place`, with no gaps, as layout number `count` says. */
    TREE_ARRAY,
    TREE_SCALAR,

    /* `offset` is that of uint32_t[count], the children. */
    TREE_LIST,
    TREE_TUPLE,
    TREE_DICT,         /* key, value, key, value... */
    TREE_ORDERED_DICT, /* the same, and then perhaps a dict of attributes */
    TREE_SET,
    TREE_FROZENSET,
    TREE_BIG_INT,      /* its bytes: little-endian, two's complement */
    TREE_COMPLEX,      /* real, imaginary */
    TREE_DTYPE,        /* its text, as in a table_array */
    TREE_OBJECT_ARRAY, /* shape, whether in Fortran order, then the items in C order */
    TREE_STORAGE,      /* an array of bytes, the device that it was saved from */
    TREE_TENSOR,       /* storage, dtype's name, offset, size, stride, requires_grad */
    TREE_PARAMETER,    /* tensor, requires_grad */
    TREE_TORCH_SIZE,   /* the lengths */
    TREE_TORCH_DTYPE,  /* its name */
    TREE_TORCH_DEVICE, /* type, and perhaps index */
    TREE_KIND_COUNT,
};

enum tree_node_flags {
    TREE_SHARED = 1 << 0,    /* it is a child more than once */
    TREE_READ_ONLY = 1 << 1, /* an array that unpickles as read-only */
    TREE_SWAPPED = 1 << 2,   /* a big-endian array that unpickles in native order */
};

struct tree_node {
    uint8_t kind;
    uint8_t flags;
    uint16_t place;
    uint32_t count;
    union {
        int64_t integer;
        double real;
        uint64_t offset;
    };
};

/* What the arrays of one type and shape share. The fields are those of a table_array. */
struct tree_layout {
    uint64_t dtype;
    uint64_t dimensions;
    uint32_t item_size;
    uint32_t ndim;
};
