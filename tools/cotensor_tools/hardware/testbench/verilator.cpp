// The testbench, on Verilator. Registers and memories start with random bits.
#include "Vtop.h"
#include "verilated.h"

struct Design : Vtop {
    void settle() { eval(); }
};

#define PORT(design, name) (&(design).name)
#define PORT_BYTES(design, name) sizeof((design).name)
#include "testbench.h"

double sc_time_stamp() { return 0; }

int main(int count, char **arguments) {
    Verilated::randReset(2);
    Verilated::randSeed(count > 11 ? int(strtoull(arguments[11], nullptr, 10) % 1000000007 + 1) : 1);
    Design design;
    return simulate(design, count, arguments);
}
