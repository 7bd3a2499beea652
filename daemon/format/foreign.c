#include "daemon/format/foreign.h"

#include <string.h>

#define SIGNATURE(offset, magic, name) {offset, sizeof(magic) - 1, magic, name}

static const struct signature {
    size_t offset;
    size_t size;
    const char *magic;
    const char *name;
} signatures[] = {
    SIGNATURE(0, "\x89HDF\r\n", "HDF5"),
    SIGNATURE(0, "MATLAB 7.3", "a MATLAB file, in HDF5"),
    SIGNATURE(0, "MATLAB 5.0", "a MATLAB file"),
    SIGNATURE(0, "CDF\1", "NetCDF"),
    SIGNATURE(0, "CDF\2", "NetCDF"),
    SIGNATURE(0, "PAR1", "Parquet"),
    SIGNATURE(0, "ARROW1", "Arrow"),
    SIGNATURE(0, "SQLite format 3", "SQLite"),
    SIGNATURE(16, "\xde\xc0\xef\xbe", "LMDB"),
    SIGNATURE(0, "GGUF", "GGUF"),
    SIGNATURE(0, "SIMPLE  =", "FITS"),
    SIGNATURE(344, "n+1\0", "NIfTI"),
    SIGNATURE(128, "DICM", "DICOM"),
    SIGNATURE(8, "WAVE", "WAV audio"),
    SIGNATURE(8, "AIFF", "AIFF audio"),
    SIGNATURE(0, "fLaC", "FLAC audio"),
    SIGNATURE(0, "OggS", "Ogg audio or video"),
    SIGNATURE(0, "ID3", "MP3 audio"),
    SIGNATURE(0, "NIST_1A", "NIST SPHERE audio"),
    SIGNATURE(0, "MThd", "MIDI"),
    SIGNATURE(4, "ftyp", "MP4 audio or video"),
    SIGNATURE(0, "\x1a\x45\xdf\xa3", "Matroska or WebM video"),
    SIGNATURE(8, "AVI ", "AVI video"),
    SIGNATURE(0, "\x89PNG", "a PNG image"),
    SIGNATURE(0, "\xff\xd8\xff", "a JPEG image"),
    SIGNATURE(0, "GIF8", "a GIF image"),
    SIGNATURE(8, "WEBP", "a WebP image"),
    SIGNATURE(0, "II*\0", "a TIFF image"),
    SIGNATURE(0, "MM\0*", "a TIFF image"),
    SIGNATURE(257, "ustar", "a tar archive"),
    SIGNATURE(0, "\x1f\x8b\x08", "compressed with gzip"),
    SIGNATURE(0, "BZh", "compressed with bzip2"),
    SIGNATURE(0, "\xfd\x37zXZ", "compressed with xz"),
    SIGNATURE(0, "\x28\xb5\x2f\xfd", "compressed with Zstandard"),
    SIGNATURE(0, "\x04\x22\x4d\x18", "compressed with LZ4"),
    SIGNATURE(0, "x^", "compressed with zlib, as joblib does"),
    SIGNATURE(0, "x\x9c", "compressed with zlib, as joblib does"),
    SIGNATURE(0, "x\xda", "compressed with zlib, as joblib does"),
    SIGNATURE(0, "{\"", "JSON"),
    SIGNATURE(0, "[{\"", "JSON"),
    SIGNATURE(0, "version https://git-lfs", "a Git LFS pointer"),
};

/* It begins with the first entry's name, a space, and the mark of binary data. */
static bool is_kaldi(const uint8_t *start, size_t size)
{
    const uint8_t *nul = memchr(start, 0, size - 1);

    return nul && nul > start && nul[-1] == ' ' && nul[1] == 'B';
}

const char *foreign_name(const uint8_t *start, size_t size)
{
    for (size_t i = 0; i < sizeof signatures / sizeof *signatures; i++) {
        const struct signature *signature = &signatures[i];

        if (size >= signature->offset + signature->size &&
            memcmp(start + signature->offset, signature->magic, signature->size) == 0)
            return signature->name;
    }
    return size && is_kaldi(start, size) ? "a Kaldi archive" : NULL;
}

const char *foreign_zip_name(const struct zip *zip)
{
    for (size_t i = 0; i < zip->count; i++) {
        const char *slash = strrchr(zip->members[i].name, '/');
        const char *name = slash ? slash + 1 : zip->members[i].name;

        if (strcmp(name, ".zarray") == 0 || strcmp(name, "zarr.json") == 0)
            return "a zarr store";
    }
    return NULL;
}
