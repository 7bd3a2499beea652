/* A source as the operator names it: PREFIX, or PREFIX=nfs://HOST[:PORT]/EXPORT[?KEY=N&...]. */
#pragma once

#include <stdint.h>

#include "proto/error.h"

enum { NFS_STANDARD_PORT = 2049 };

struct nfs_export {
    char *host;    /* as written; NULL where there is no export */
    char *address; /* the address to connect to, or NULL to look up `host` */
    char *path;
    uint16_t nfs_port; /* 0 asks the portmapper */
    uint16_t mount_port;
};

void nfs_export_clear(struct nfs_export *export);

struct source_spec {
    char *prefix; /* in normal form */
    struct nfs_export export;
};

int source_spec_parse(const char *text, struct source_spec *spec, struct error *error);
void source_spec_clear(struct source_spec *spec);

/* Checks only the text. It contacts no server and looks at no directory. */
int source_spec_check(const char *spec, struct error *error);
