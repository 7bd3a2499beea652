#pragma once

#include <check.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

/* Each test program defines this, and shares main.c. */
Suite *test_suite(void);
