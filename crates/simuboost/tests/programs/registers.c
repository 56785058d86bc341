/* A loop whose whole state is in x87 and AVX registers, and one that waits with only a flag of MXCSR set. */
#include <immintrin.h>
#include <stdio.h>

int main(void)
{
    long double x87 = 1;
    __m256d sum = _mm256_set_pd(1, 2, 3, 4), step = _mm256_set_pd(1e-3, 3e-5, 7e-7, 9e-9);
    for (int i = 0; i < 4000000; i++) {
        x87 = x87 * 1.00000001L + 1e-9L;
        sum = _mm256_add_pd(_mm256_mul_pd(sum, _mm256_set1_pd(1.00000001)), step);
    }
    int inexact = 0;
    for (int round = 0; round < 3000; round++) {
        static volatile double one = 1, third;
        _MM_SET_EXCEPTION_STATE(0);
        third = one / 3;
        for (volatile int wait = 0; wait < 10000; wait++) {
        }
        inexact += _MM_GET_EXCEPTION_STATE() == _MM_EXCEPT_INEXACT;
    }
    printf("%La %a %a %a %a %d\n", x87, sum[0], sum[1], sum[2], sum[3], inexact);
}
