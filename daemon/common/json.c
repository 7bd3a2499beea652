#include "daemon/common/json.h"

#include <stdlib.h>

#include "daemon/common/alloc.h"
#include "proto/text.h"

json_t *json_build(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    json_t *value = json_vpack_ex(NULL, 0, format, arguments);
    va_end(arguments);
    return alloc_check(value);
}

json_t *json_text(const char *bytes)
{
    if (!bytes)
        return json_null();

    char *text = alloc_check(text_escape(bytes, TEXT_FOR_JSON));
    json_t *value = alloc_check(json_string(text));

    free(text);
    return value;
}

json_t *json_path(const char *path)
{
    json_t *value = json_string(path); /* NULL if it is not UTF-8 */

    if (value)
        return value;
    value = json_build("[]");
    for (; *path; path++)
        json_push(value, json_integer((unsigned char)*path));
    return value;
}

char *json_path_value(const json_t *value)
{
    if (!json_is_array(value))
        return json_is_string(value) ? alloc_string(json_string_value(value)) : NULL;

    char *path = alloc_zeroed(json_array_size(value) + 1, 1);
    for (size_t i = 0; i < json_array_size(value); i++)
        path[i] = (char)json_integer_value(json_array_get(value, i));
    return path;
}

void json_push(json_t *array, json_t *value)
{
    alloc_check(json_array_append_new(array, value) == 0 ? array : NULL);
}

void json_put(json_t *object, const char *key, json_t *value)
{
    alloc_check(json_object_set_new(object, key, value) == 0 ? object : NULL);
}

void json_put_count(json_t *object, const char *key, uint64_t count)
{
    json_put(object, key, json_integer((json_int_t)count));
}
