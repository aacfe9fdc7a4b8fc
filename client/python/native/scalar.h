/* A single number, turned into a field's dtype without the cost of NumPy. */
#ifndef CLIENT_PYTHON_NATIVE_SCALAR_H
#define CLIENT_PYTHON_NATIVE_SCALAR_H

#include <replayd/replayd.h>

union scalar {
    uint8_t uint8;
    uint16_t uint16;
    uint32_t uint32;
    int8_t int8;
    int16_t int16;
    int32_t int32;
    int64_t int64;
    float float32;
    double float64;
};

/* True only where _conversion.py, which has the rules, would give the same. False is no refusal. */
bool scalar_from_integer(union scalar *scalar, replayd_dtype dtype, int64_t number);
bool scalar_from_double(union scalar *scalar, replayd_dtype dtype, double number);

#endif
