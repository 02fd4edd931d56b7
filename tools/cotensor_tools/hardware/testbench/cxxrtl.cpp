// The testbench, on Yosys's CXXRTL. Registers and memories start at zero.
#include "design.cpp"

struct Design : cxxrtl_design::p_cotensor__accelerator {
    void settle() { step(); }
};

// An output that is a register has a present and a next value.
template <size_t Bits> void *storage(cxxrtl::value<Bits> &port) { return port.data; }
template <size_t Bits> void *storage(cxxrtl::wire<Bits> &port) { return port.curr.data; }

// CXXRTL doubles the underscores of a name.
#define p_program_address p_program__address
#define p_load_count p_load__count
#define p_execute_count p_execute__count
#define p_store_count p_store__count
#define p_counter_select p_counter__select
#define p_counter_value p_counter__value

#define PORT(design, name) storage((design).p_##name)
#define PORT_BYTES(design, name) ((decltype((design).p_##name)::bits + 7) / 8)
#include "testbench.h"

int main(int count, char **arguments) {
    static Design design;
    return simulate(design, count, arguments);
}
