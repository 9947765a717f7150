#include "driver/cache.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "driver/build.h"
#include "driver/model.h"

#define DRAFT_PREFIX "eaves-draft-"
#define MANIFEST "manifest"
#define HASH_FORMAT "%016" PRIx64 "%016" PRIx64

enum { ENTRY_VERSION = 1, ABANDONED_AFTER_SECONDS = 24 * 60 * 60 };

// CC may say -march=native, and the cache may be on a disk that unlike machines share.
static void add_cpu(Hash *key) {
#ifdef __x86_64__
    unsigned basic[4] = {0}, extended[4] = {0};
    __get_cpuid(1, &basic[0], &basic[1], &basic[2], &basic[3]);
    __get_cpuid_count(7, 0, &extended[0], &extended[1], &extended[2], &extended[3]);
    unsigned model_and_features[] = {basic[0], basic[2], basic[3], extended[1], extended[2]};
    hash_add(key, model_and_features, sizeof model_and_features);
#else
    unsigned long features[] = {getauxval(AT_HWCAP), getauxval(AT_HWCAP2)};
    hash_add(key, features, sizeof features);
#endif
}

static bool find_root(Path *root, Diag *diag) {
    static const struct {
        const char *variable, *below;
    } places[] = {{"EAVES_CACHE_DIR", ""}, {"XDG_CACHE_HOME", "/eaves"}, {"HOME", "/.cache/eaves"}};
    for (int i = 0; i < COUNT_OF(places); i++) {
        const char *value = getenv(places[i].variable);
        // With "./", the C compiler cannot take a path for an option.
        if (value && *value)
            return path_format(root, diag, "%s%s%s", *value == '/' ? "" : "./", value,
                               places[i].below);
    }
    return diag_fail(diag, EAVES_ERROR_IO,
                     "there is no directory for the cache, because HOME is not set. Set "
                     "EAVES_CACHE_DIR to one");
}

bool cache_locate(CacheSlot *slot, Hash id, const CCompiler *cc, Diag *diag) {
    *slot = (CacheSlot){.key = id};
    hash_add(&slot->key, &cc->identity, sizeof cc->identity);
    add_cpu(&slot->key);
    return find_root(&slot->root, diag) &&
           path_format(&slot->entry, diag, "%s/" HASH_FORMAT, slot->root.text, slot->key.words[0],
                       slot->key.words[1]);
}

// The files in an entry or a draft, and the manifest that they ought to have.
typedef struct Contents {
    Path code, manifest_path;
    FileMap weights;
    char manifest[256];
} Contents;

static bool read_contents(const CacheSlot *slot, const char *directory, Contents *contents,
                          Diag *diag) {
    Path weights_path;
    FileMap code = {0};
    contents->weights = (FileMap){0};
    bool ok = path_format(&contents->code, diag, "%s/" BUILD_CODE, directory) &&
              path_format(&contents->manifest_path, diag, "%s/" MANIFEST, directory) &&
              path_format(&weights_path, diag, "%s/" BUILD_WEIGHTS, directory) &&
              file_map(contents->code.text, &code, diag) &&
              file_map(weights_path.text, &contents->weights, diag);
    if (ok) {
        Hash code_sum = {0}, weights_sum = {0};
        hash_add(&code_sum, code.bytes, code.size);
        hash_add(&weights_sum, contents->weights.bytes, contents->weights.size);
        snprintf(contents->manifest, sizeof contents->manifest,
                 "eaves cache entry %d\nkey " HASH_FORMAT "\n" BUILD_CODE " " HASH_FORMAT
                 "\n" BUILD_WEIGHTS " " HASH_FORMAT "\n",
                 ENTRY_VERSION, slot->key.words[0], slot->key.words[1], code_sum.words[0],
                 code_sum.words[1], weights_sum.words[0], weights_sum.words[1]);
    }
    file_unmap(&code);
    return ok;
}

static bool matches_manifest(const Contents *contents, Diag *diag) {
    FileMap stored = {0};
    bool same = file_map(contents->manifest_path.text, &stored, diag) &&
                stored.size == strlen(contents->manifest) &&
                memcmp(stored.bytes, contents->manifest, stored.size) == 0;
    file_unmap(&stored);
    return same;
}

eaves_model *cache_load(const CacheSlot *slot, const eaves_options *options) {
    // An entry is code that this process will run, so another user's is not to be trusted.
    struct stat about;
    if (lstat(slot->entry.text, &about) != 0 || (about.st_uid != geteuid() && about.st_uid != 0))
        return NULL;
    Diag ignored = {0};
    Contents contents;
    eaves_model *model = NULL;
    if (read_contents(slot, slot->entry.text, &contents, &ignored) &&
        matches_manifest(&contents, &ignored)) {
        model = model_from_code(contents.code.text, contents.weights, options, &ignored);
    } else {
        file_unmap(&contents.weights);
        file_remove_tree(slot->entry.text);
    }
    diag_clear(&ignored);
    return model;
}

// A process that was killed could not remove its own.
static void remove_abandoned_drafts(const char *root) {
    DIR *directory = opendir(root);
    if (!directory)
        return;
    Diag ignored = {0};
    for (const struct dirent *item; (item = readdir(directory));) {
        Path path;
        struct stat about;
        if (strncmp(item->d_name, DRAFT_PREFIX, strlen(DRAFT_PREFIX)) == 0 &&
            path_format(&path, &ignored, "%s/%s", root, item->d_name) &&
            lstat(path.text, &about) == 0 && time(NULL) - about.st_mtime > ABANDONED_AFTER_SECONDS)
            file_remove_tree(path.text);
    }
    diag_clear(&ignored);
    closedir(directory);
}

bool cache_start_draft(CacheSlot *slot, Diag *diag) {
    Path draft;
    if (!directory_make(slot->root.text, 0700, diag) ||
        !directory_make_unique(&draft, slot->root.text, DRAFT_PREFIX, diag))
        return diag_context(diag, "the cache is unusable (EAVES_CACHE_DIR chooses another place)");
    slot->draft = draft;
    remove_abandoned_drafts(slot->root.text);
    return true;
}

eaves_model *cache_publish(CacheSlot *slot, const eaves_options *options, Diag *diag) {
    Contents contents;
    if (!read_contents(slot, slot->draft.text, &contents, diag) ||
        !file_write(contents.manifest_path.text, contents.manifest, strlen(contents.manifest),
                    diag)) {
        file_unmap(&contents.weights);
        return NULL;
    }
    eaves_model *model = model_from_code(contents.code.text, contents.weights, options, diag);
    // The rename fails if another process got there first, and its entry is as good. Nothing is
    // synced to the disk: what a power cut spoils, the checksums catch.
    if (model && !slot->transient && rename(slot->draft.text, slot->entry.text) == 0)
        slot->draft.text[0] = '\0';
    return model;
}

void cache_drop_draft(CacheSlot *slot) {
    if (slot->draft.text[0])
        file_remove_tree(slot->draft.text);
    slot->draft.text[0] = '\0';
}
