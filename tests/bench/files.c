#include "tests/bench/files.h"

#include <stdio.h>
#include <string.h>
#include <zip.h>

struct test_path path_in(const char *folder, const char *name)
{
    struct test_path path;
    int length = snprintf(path.text, sizeof path.text, "%s/%s", folder, name);
    assert_in_range(length, 1, sizeof path.text - 1);
    return path;
}

struct buffer read_file(const char *path)
{
    FILE *file = fopen(path, "re");
    assert_non_null(file);
    struct buffer contents = {0};
    for (int byte; (byte = getc(file)) != EOF;)
        put_u8(&contents, (uint8_t)byte);
    fclose(file);
    *buffer_reserve(&contents, 1) = '\0';
    return contents;
}

void write_file(const char *path, const void *bytes, size_t size)
{
    remove(path); /* ext4 syncs a file that is rewritten in place, which makes loops slow */
    FILE *file = fopen(path, "we");
    assert_non_null(file);
    assert_int_equal(fwrite(bytes, 1, size, file), size);
    assert_int_equal(fclose(file), 0);
}

void copy_file(const char *from, const char *to, size_t missing_bytes)
{
    struct buffer contents = read_file(from);
    write_file(to, contents.data, contents.size - missing_bytes);
    buffer_free(&contents);
}

struct buffer npy_with_header(const char *dictionary)
{
    struct buffer npy = {0};
    put_bytes(&npy, "\x93NUMPY\x01\x00", 8);
    put_u16(&npy, (uint16_t)strlen(dictionary));
    put_bytes(&npy, dictionary, strlen(dictionary));
    return npy;
}

void write_arrays(const char *path, const struct test_array *arrays)
{
    zip_t *archive = zip_open(path, ZIP_CREATE | ZIP_TRUNCATE, NULL);
    assert_non_null(archive);
    for (const struct test_array *array = arrays; array->name; array++) {
        char name[64], dictionary[256];
        snprintf(name, sizeof name, "%s.npy", array->name);
        snprintf(dictionary, sizeof dictionary,
                 "{'descr': '%s', 'fortran_order': False, 'shape': %s, }\n", array->descr,
                 array->shape);
        struct buffer npy = npy_with_header(dictionary);
        memset(buffer_extend(&npy, array->bytes), array->fill, array->bytes);
        zip_source_t *source = zip_source_buffer(archive, npy.data, npy.size, true);
        assert_true(zip_file_add(archive, name, source, 0) >= 0);
    }
    assert_int_equal(zip_close(archive), 0);
}
