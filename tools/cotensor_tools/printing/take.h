// The bounds check of take, in C and CUDA C++. A negative index counts from the end. One that is out of range gives
// position 0, and leaves the take's number in the first word of scratch, which the launcher cleared. Threads may race
// to write that word, and any of their numbers will do. A lane that is not `live` holds no real index.
CT_FN long long ct_position(long long index, long long extent, int live, char *scratch, int take) {
    const long long position = index < 0 ? index + extent : index;
    const int inside = (unsigned long long)position < (unsigned long long)extent;
    if (live && !inside) *(volatile int *)scratch = take;
    return inside ? position : 0;
}
