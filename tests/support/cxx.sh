# The C++ compiler, given a precompiled verilated.h for each of the two files of a Verilated design.
slow=$1 fast=$2
shift 2
case " $* " in
*" slow.cpp "*) exec c++ -include "$slow" "$@" ;;
*" fast.cpp "*) exec c++ -include "$fast" "$@" ;;
*) exec c++ "$@" ;;
esac
