#include "engine/artifact/cache_directory.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/file.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>

#define DRAFT_PREFIX "eaves-draft-"
#define DEFAULT_LIMIT "10G"

enum { KEY_DIGITS = 32, BOOT_DIGITS = 8, ABANDONED_AFTER_SECONDS = 24 * 60 * 60 };

bool cache_trusts(const struct stat *about) {
    return (about->st_uid == geteuid() || about->st_uid == 0) &&
           !(about->st_mode & (S_IWGRP | S_IWOTH));
}

static bool check_root(const char *root, Diag *diag) {
    struct stat about;
    if (stat(root, &about) != 0 || cache_trusts(&about))
        return true;
    return diag_fail(diag, EAVES_ERROR_IO, "the cache %s is not trusted, because %s", root,
                     about.st_uid == geteuid()
                         ? "other users can write to it (`chmod go-w` mends that)"
                     : about.st_uid == 0 ? "other users can write to it"
                                         : "it belongs to another user");
}

bool cache_find_root(Path *root, Diag *diag) {
    static const struct {
        const char *variable, *below;
    } places[] = {{"EAVES_CACHE_DIR", ""}, {"XDG_CACHE_HOME", "/eaves"}, {"HOME", "/.cache/eaves"}};
    for (int i = 0; i < COUNT_OF(places); i++) {
        const char *value = getenv(places[i].variable);
        // With "./", the C compiler cannot take a path for an option.
        if (value && *value)
            return path_format(root, diag, "%s%s%s", *value == '/' ? "" : "./", value,
                               places[i].below) &&
                   check_root(root->text, diag);
    }
    return diag_fail(diag, EAVES_ERROR_IO, "the cache has no place, because HOME is not set");
}

bool cache_find_limit(int64_t *limit, Diag *diag) {
    static const struct {
        const char *name;
        double bytes;
    } units[] = {{"", 1},        {"K", 1e3},     {"M", 1e6},     {"G", 1e9},    {"T", 1e12},
                 {"Ki", 0x1p10}, {"Mi", 0x1p20}, {"Gi", 0x1p30}, {"Ti", 0x1p40}};
    const char *value = getenv("EAVES_CACHE_SIZE");
    value = value && *value ? value : DEFAULT_LIMIT;
    char *unit;
    double count = (double)strtoull(value, &unit, 10);
    for (int i = 0; *value >= '0' && *value <= '9' && i < COUNT_OF(units); i++) {
        size_t length = strlen(units[i].name);
        if (strncasecmp(unit, units[i].name, length) == 0 &&
            (!unit[length] || strcasecmp(unit + length, "B") == 0)) {
            *limit = (int64_t)fmin(count * units[i].bytes, 0x1p62);
            return true;
        }
    }
    return diag_fail(diag, EAVES_ERROR_ARGUMENT,
                     "EAVES_CACHE_SIZE is '%.40s', but must be a whole number of bytes, such as 0, "
                     "500M or 20G",
                     value);
}

// Drafts.

typedef struct Prefix {
    char text[sizeof DRAFT_PREFIX + BOOT_DIGITS + 1];
} Prefix;

// A network's file system may not show one machine another's locks, so a name tells whose it is.
static Prefix own_prefix(void) {
    char boot[BOOT_DIGITS + 1] = "";
    FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
    if (!file || fread(boot, 1, BOOT_DIGITS, file) != BOOT_DIGITS)
        snprintf(boot, sizeof boot, "%x", (unsigned)getpid());
    if (file)
        fclose(file);
    Prefix prefix;
    snprintf(prefix.text, sizeof prefix.text, DRAFT_PREFIX "%s-", boot);
    return prefix;
}

static bool starts_with(const char *name, const char *prefix) {
    return strncmp(name, prefix, strlen(prefix)) == 0;
}

static int open_directory(const char *path) {
    return open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

// Closing would not do, if another thread has forked meanwhile.
static void release(int lock) {
    flock(lock, LOCK_UN);
    close(lock);
}

// A process that was killed could not remove its own. Returns whether this one was such.
static bool remove_if_abandoned(const char *path) {
    int lock = open_directory(path);
    if (lock < 0)
        return false;
    bool taken = flock(lock, LOCK_EX | LOCK_NB) == 0, held = !taken && errno == EWOULDBLOCK;
    struct stat about;
    bool abandoned = (taken && starts_with(strrchr(path, '/') + 1, own_prefix().text)) ||
                     (!held && fstat(lock, &about) == 0 &&
                      time(NULL) - about.st_mtime > ABANDONED_AFTER_SECONDS);
    if (abandoned)
        file_remove_tree(path);
    release(lock);
    return abandoned;
}

static void remove_abandoned_drafts(const char *root) {
    DIR *directory = opendir(root);
    if (!directory)
        return;
    Diag ignored = {0};
    for (const struct dirent *item; (item = readdir(directory));) {
        Path path;
        if (starts_with(item->d_name, DRAFT_PREFIX) &&
            path_format(&path, &ignored, "%s/%s", root, item->d_name))
            remove_if_abandoned(path.text);
    }
    diag_clear(&ignored);
    closedir(directory);
}

static bool check_executable(const char *root, Diag *diag) {
    struct statvfs disk;
    return statvfs(root, &disk) != 0 || !(disk.f_flag & ST_NOEXEC) ||
           diag_fail(diag, EAVES_ERROR_IO, "the file system of %s does not allow execution", root);
}

bool draft_start(Draft *draft, const char *root, Diag *diag) {
    if (!directory_make(root, 0700, diag) || !check_root(root, diag) ||
        !check_executable(root, diag))
        return false;
    remove_abandoned_drafts(root);
    // Until it is locked, another process may take it for abandoned.
    do {
        draft_drop(draft);
        Path path;
        if (!directory_make_unique(&path, root, own_prefix().text, diag))
            return false;
        draft->path = path;
        draft->lock = open_directory(path.text);
        draft->locked = draft->lock >= 0;
        while (draft->locked && flock(draft->lock, LOCK_EX) != 0 && errno == EINTR)
            continue;
    } while (access(draft->path.text, F_OK) != 0 && errno == ENOENT);
    return true;
}

void draft_drop(Draft *draft) {
    if (draft->path.text[0])
        file_remove_tree(draft->path.text);
    if (draft->locked)
        release(draft->lock);
    draft->path.text[0] = '\0';
    draft->locked = false;
}

// Listing and removing.

static int64_t bytes_at(int parent, const char *name, int depth_left) {
    struct stat about;
    if (fstatat(parent, name, &about, AT_SYMLINK_NOFOLLOW) != 0)
        return 0;
    if (!S_ISDIR(about.st_mode))
        return about.st_size;
    int descriptor = depth_left ? openat(parent, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    DIR *directory = descriptor >= 0 ? fdopendir(descriptor) : NULL;
    int64_t bytes = 0;
    for (const struct dirent *item; directory && (item = readdir(directory));)
        if (item->d_name[0] != '.')
            bytes += bytes_at(descriptor, item->d_name, depth_left - 1);
    if (directory)
        closedir(directory);
    else if (descriptor >= 0)
        close(descriptor);
    return bytes;
}

int64_t cache_bytes(const char *path) {
    return bytes_at(AT_FDCWD, path, 2);
}

// False for a name that is not the cache's.
static bool find_kind(const char *name, CacheKind *kind) {
    if (starts_with(name, DRAFT_PREFIX)) {
        *kind = CACHE_DRAFT;
        return true;
    }
    if (strspn(name, "0123456789abcdef") != KEY_DIGITS)
        return false;
    *kind = name[KEY_DIGITS] ? CACHE_DEVICE : CACHE_MODEL;
    return *kind == CACHE_MODEL || strcmp(name + KEY_DIGITS, ".device.json") == 0;
}

static int latest_first(const void *left, const void *right) {
    const CacheItem *a = left, *b = right;
    return a->used.tv_sec != b->used.tv_sec     ? (a->used.tv_sec < b->used.tv_sec ? 1 : -1)
           : a->used.tv_nsec != b->used.tv_nsec ? (a->used.tv_nsec < b->used.tv_nsec ? 1 : -1)
                                                : strcmp(a->name, b->name);
}

typedef struct Listing {
    Arena *arena;
    const char *root;
    DIR *directory;
    CacheItems *items;
} Listing;

static bool list_items(void *state) {
    Listing *listing = state;
    for (const struct dirent *file; (file = readdir(listing->directory));) {
        CacheKind kind;
        struct stat about;
        if (!find_kind(file->d_name, &kind))
            continue;
        const char *path = arena_format(listing->arena, "%s/%s", listing->root, file->d_name);
        if (lstat(path, &about) == 0)
            LIST_PUSH(
                listing->arena, *listing->items,
                (CacheItem){path, strrchr(path, '/') + 1, kind, cache_bytes(path), about.st_mtim});
    }
    if (listing->items->count)
        qsort(listing->items->items, (size_t)listing->items->count, sizeof(CacheItem),
              latest_first);
    return true;
}

bool cache_list(Arena *arena, const char *root, CacheItems *items, Diag *diag) {
    *items = (CacheItems){0};
    Listing listing = {arena, root, opendir(root), items};
    if (!listing.directory)
        return errno == ENOENT || diag_fail(diag, EAVES_ERROR_IO, "cannot read the cache %s: %s",
                                            root, strerror(errno));
    bool ok = arena_guard(arena, diag, list_items, &listing);
    closedir(listing.directory);
    return ok;
}

void cache_trim(const char *root, int64_t limit) {
    Arena arena = {0};
    Diag ignored = {0};
    CacheItems items;
    int64_t total = 0;
    if (cache_list(&arena, root, &items, &ignored)) {
        LIST_EACH (item, items)
            if (item->kind == CACHE_MODEL && (total += item->bytes) > limit)
                file_remove_tree(item->path);
    }
    diag_clear(&ignored);
    arena_free(&arena);
}

bool cache_clear(Arena *arena, const char *root, CacheItems *removed, Diag *diag) {
    if (!cache_list(arena, root, removed, diag))
        return false;
    int count = 0;
    for (int i = 0; i < removed->count; i++) {
        const CacheItem *item = &removed->items[i];
        if (item->kind != CACHE_DRAFT)
            file_remove_tree(item->path);
        else if (!remove_if_abandoned(item->path))
            continue;
        // One that a compile has just put back is no failure.
        if (access(item->path, F_OK) == 0 &&
            (access(root, W_OK) != 0 || access(item->path, W_OK) != 0) && errno != ENOENT)
            return diag_fail(diag, EAVES_ERROR_IO, "cannot remove %s: %s", item->path,
                             strerror(errno));
        removed->items[count++] = *item;
    }
    removed->count = count;
    return true;
}
