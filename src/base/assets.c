#include <assert.h>
#include <string.h>

#include "base/embedded.h"

const char *embedded_asset(const char *path) {
    const Asset *asset = embedded_assets;
    while (asset->path && strcmp(asset->path, path) != 0)
        asset++;
    assert(asset->path);
    return asset->text;
}
