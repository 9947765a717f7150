// Telling a .eaves file from a model that has yet to be compiled.
#ifndef EAVES_ENGINE_ARCHIVE_MAGIC_H
#define EAVES_ENGINE_ARCHIVE_MAGIC_H

#include "base/file.h"

// As in PNG, a transfer that changes line ends or clears the top bit spoils it.
#define ARCHIVE_MAGIC "\211EAVES\r\n"

bool archive_has_magic(FileMap file);
// Whether a model is meant to be an archive, by its first bytes or its name. `path` may be NULL.
bool archive_is(const char *path, FileMap file);

// The failure of whatever needs a graph, and is given an archive. Returns false.
bool archive_refuse(const char *path, Diag *diag);

#endif
