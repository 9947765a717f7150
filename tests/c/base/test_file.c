#include <glob.h>
#include <sys/stat.h>

#include "support/scratch.h"

static void assert_holds(const char *path, const char *text) {
    Diag diag = {0};
    FileMap map;
    assert_true(file_map(path, &map, &diag));
    assert_int_equal(map.size, strlen(text));
    assert_memory_equal(map.bytes, text, map.size);
    file_unmap(&map);
}

static size_t count_files(void) {
    glob_t found = {0};
    glob("*", 0, NULL, &found);
    size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

static void a_file_changes_only_when_committed(void **state) {
    (void)state;
    Diag diag = {0};
    put_text("file", "old");
    FileWriter dropped = {0}, kept = {0};
    assert_true(file_create(&dropped, "file", &diag) && file_append(&dropped, "bad", 3, &diag));
    assert_true(file_create(&kept, "file", &diag) && file_append(&kept, "new", 3, &diag));
    file_abandon(&dropped);
    assert_holds("file", "old");
    assert_true(file_commit(&kept, &diag));
    file_abandon(&kept);
    assert_holds("file", "new");
    assert_int_equal(count_files(), 1);
}

static void a_link_is_written_through(void **state) {
    (void)state;
    put_text("target", "");
    assert_holds("target", "");
    assert_int_equal(symlink("target", "link"), 0);
    put_text("link", "text");
    assert_holds("target", "text");
}

static void only_regular_files_are_mapped(void **state) {
    (void)state;
    assert_int_equal(mkfifo("pipe", 0600), 0);
    const char *cases[][2] = {
        {"pipe", "not a regular file"}, {".", "a directory"}, {"absent", "absent: No such file"}};
    for (int i = 0; i < 3; i++) {
        Diag diag = {0};
        FileMap map;
        assert_false(file_map(cases[i][0], &map, &diag));
        assert_mentions(diag_message(&diag), cases[i][1]);
        diag_clear(&diag);
    }
}

static void trees_are_made_and_removed(void **state) {
    (void)state;
    Diag diag = {0};
    assert_true(directory_make("a/b//c/", 0700, &diag) && directory_make("a/b", 0700, &diag));
    assert_true(directory_make("outside", 0700, &diag));
    put_text("outside/file", "kept");
    assert_int_equal(symlink("../../outside", "a/b/link"), 0);
    file_remove_tree("a");
    assert_int_equal(count_files(), 1);
    assert_holds("outside/file", "kept");

    assert_false(directory_make("outside/file/below", 0700, &diag));
    assert_mentions(diag_message(&diag), "Not a directory");
    diag_clear(&diag);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(a_file_changes_only_when_committed),
        SCRATCH_TEST(a_link_is_written_through),
        SCRATCH_TEST(only_regular_files_are_mapped),
        SCRATCH_TEST(trees_are_made_and_removed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
