#include "support/error.h"

#include <stdio.h>
#include <string.h>

void error_record_list(fw_error *error, fw_status status, const char *format, va_list arguments) {
    if (!error) return;
    char message[sizeof error->message]; /* an argument may be the old message */
    int length = vsnprintf(message, sizeof message, format, arguments);
    if (length < 0) message[0] = '\0';
    if (length >= (int)sizeof message) {
        size_t cut = sizeof message - sizeof "...";
        while (cut > 0 && ((unsigned char)message[cut] & 0xC0) == 0x80) cut--;
        memcpy(message + cut, "...", sizeof "...");
    }
    error->status = status;
    error->line = error->column = 0;
    memcpy(error->message, message, strlen(message) + 1);
}

void error_record(fw_error *error, fw_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    error_record_list(error, status, format, arguments);
    va_end(arguments);
}
