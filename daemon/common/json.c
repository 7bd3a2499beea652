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
