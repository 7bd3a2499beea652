/* The arguments that pickle protocols 0 and 1 write as a line of text. `line` has no newline. */
#pragma once

#include "daemon/format/value.h"

struct value *pickle_text_int(struct parser *parser, struct blob line);
struct value *pickle_text_float(struct parser *parser, struct blob line);
struct value *pickle_text_python2_str(struct parser *parser, struct blob line);
struct value *pickle_text_unicode(struct parser *parser, struct blob line);
