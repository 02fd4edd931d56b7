// Runs one program on the accelerator, against an AXI4 memory that checks every handshake.
//
//   simulator IMAGE PROGRAM LOADS EXECUTES STORES OUTPUT_START OUTPUT_STOP LATENCY BANDWIDTH PRESSURE SEED LIMIT REHEARSE
//
// IMAGE is the memory, and is changed in place. BANDWIDTH is bytes a cycle, each way. PRESSURE is the share of cycles,
// in percent, for which each channel is held up at random; reads with different ids are then also interleaved, and for
// that share of transfers a ready waits for every valid that AXI lets it wait for.
// With REHEARSE, the program first runs against a memory that reports an error, then again with no reset between.
// It prints the hardware's counters and its own as JSON, or the first fault.
//
// The including file defines Design, with `void settle()`, and PORT(design, name), the address of a port's bits.
#pragma once

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <vector>

#define GET(name) bits_of(PORT(design, name), PORT_BYTES(design, name))
#define SET(name, value) set_bits(PORT(design, name), PORT_BYTES(design, name), value)

constexpr unsigned BUS = BUS_BYTES;
constexpr uint64_t PATIENCE = 1 << 21;  // cycles with no transfer and no work

inline uint64_t bits_of(const void *port, size_t bytes) {
    uint64_t value = 0;
    memcpy(&value, port, bytes);
    return value;
}

inline void set_bits(void *port, size_t bytes, uint64_t value) { memcpy(port, &value, bytes); }

[[noreturn]] inline void fault(const char *what, uint64_t cycle) {
    printf("{\"fault\": \"%s, in cycle %llu\"}\n", what, (unsigned long long)cycle);
    exit(0);
}

// Holds a channel up in spells: mostly short, and now and then long enough to fill every queue.
struct Pressure {
    uint64_t state, percent, spell = 0;
    bool held = false, wary = false;

    uint64_t random() { return (state = state * 6364136223846793005ULL + 1442695040888963407ULL) >> 33; }

    bool open() {
        if (percent && !spell--) {
            held = random() % 100 < percent;
            spell = random() % (random() % 64 ? 3 : 100);
        }
        return !held;
    }

    // A wary channel waits for its valids however long they take, so a master that waits for it in turn never ends.
    bool ready(bool valids_seen) { return open() && (valids_seen || !wary); }
    void transferred() { wary = percent && random() % 100 < percent; }
};

struct Burst {
    uint64_t address, beats, id, due;
    bool operator!=(const Burst &other) const { return address != other.address || beats != other.beats || id != other.id; }
};

struct Beat {
    uint8_t data[BUS];
    uint64_t strobes, last;
    bool operator!=(const Beat &other) const {
        return memcmp(data, other.data, BUS) || strobes != other.strobes || last != other.last;
    }
};

// What a master offers must stay as it is until it is taken.
template <class Payload> struct Offer {
    Payload waiting;
    bool pending = false;

    bool taken(bool valid, bool ready, const Payload &now, uint64_t cycle) {
        if (pending && (!valid || now != waiting)) fault("an AXI offer was changed or withdrawn", cycle);
        pending = valid && !ready;
        if (pending) waiting = now;
        return valid && ready;
    }
};

class Bench {
  public:
    Bench(Design &design, char **arguments) : design(design) {
        int file = open(arguments[0], O_RDWR);
        size = lseek(file, 0, SEEK_END);
        memory = (uint8_t *)mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        if (file < 0 || memory == MAP_FAILED) perror(arguments[0]), exit(1);
        auto number = [&](int index) { return strtoull(arguments[index], nullptr, 10); };
        SET(program_address, number(1));
        SET(load_count, number(2));
        SET(execute_count, number(3));
        SET(store_count, number(4));
        output = number(5);
        written.resize(number(6) - output);
        latency = number(7), bandwidth = number(8), limit = number(11), refusing = number(12);
        for (int i = 0; i < 6; i++) pressure[i] = Pressure{number(10) * 6 + i, number(9)};
    }

    void run() {
        SET(start, 0), SET(rvalid, 0), SET(bvalid, 0), SET(counter_select, 1);
        SET(reset, 1);
        for (int i = 0; i < 4; i++) fall(), rise();
        SET(reset, 0);
        if (refusing) {
            run_program();
            written.assign(written.size(), false);
            refusing = cycle = active = read_beats = written_beats = 0;
        }
        run_program();
        report();
    }

  private:
    void run_program() {
        bool on_reads = pressure[5].state / 6 % 2;
        SET(rresp, refusing && on_reads ? 2 : 0), SET(bresp, refusing && !on_reads ? 2 : 0);
        SET(start, 1);
        fall(), rise();
        SET(start, 0);
        for (uint64_t worked = 0;; cycle++) {
            drive();
            fall();
            if (!GET(busy)) break;
            observe();
            if (GET(counter_value) != worked) worked = GET(counter_value), active = cycle;
            if (cycle > limit || cycle - active > PATIENCE) fault("the program does not end", cycle);
            rise();
        }
        check_ending();
    }

    Design &design;
    uint8_t *memory;
    uint64_t size, output, latency, bandwidth, limit, cycle = 0, active = 0, read_credit = 0, write_credit = 0;
    uint64_t refusing, read_beats = 0, written_beats = 0;
    std::vector<bool> written;
    Pressure pressure[6];
    std::deque<Burst> reads[2], writes;
    std::deque<Beat> beats;
    std::deque<uint64_t> responses;
    Offer<Burst> read_offer, write_offer;
    Offer<Beat> beat_offer;
    int reading = -1;  // the id whose beat is on offer
    bool responding = false;

    void fall() { SET(clk, 0), design.settle(); }
    void rise() { SET(clk, 1), design.settle(); }

    void drive() {
        read_credit = std::min(read_credit + bandwidth, BUS + bandwidth - 1);
        write_credit = std::min(write_credit + bandwidth, BUS + bandwidth - 1);
        SET(arready, pressure[0].ready(read_offer.pending));
        SET(awready, pressure[1].ready(write_offer.pending && (beat_offer.pending || !beats.empty())));
        bool addressed = write_offer.pending || !writes.empty();
        SET(wready, pressure[2].ready(beat_offer.pending && addressed) && write_credit >= BUS);
        if (pressure[3].open() && reading < 0 && read_credit >= BUS) {
            for (int id = 0; id < 2; id++) {
                if (reads[id].empty() || reads[id][0].due > cycle) continue;
                if (reading < 0 || (pressure[5].percent ? pressure[5].random() % 2 : reads[1][0].due < reads[0][0].due))
                    reading = id;
            }
            if (reading >= 0) {
                memcpy(PORT(design, rdata), memory + reads[reading][0].address, BUS);
                SET(rid, reading), SET(rlast, reads[reading][0].beats == 1);
                read_credit -= BUS;
            }
        }
        responding |= pressure[4].open() && !responses.empty() && responses[0] <= cycle;
        SET(rvalid, reading >= 0), SET(bvalid, responding);
    }

    Burst checked(Burst burst, uint64_t beat_size, uint64_t kind) {
        uint64_t stop = burst.address + burst.beats * BUS;
        if ((1u << beat_size) != BUS || kind != 1 || burst.address % BUS) fault("a burst is malformed", cycle);
        if (burst.address / 4096 != (stop - 1) / 4096) fault("a burst crosses 4 KiB", cycle);
        if (stop > size) fault("a burst lies outside the memory", cycle);
        active = cycle;
        return burst;
    }

    void observe() {
        Burst read{GET(araddr), GET(arlen) + 1, GET(arid), cycle + latency}, write{GET(awaddr), GET(awlen) + 1, 0, 0};
        Beat beat{{}, GET(wstrb), GET(wlast)};
        memcpy(beat.data, PORT(design, wdata), BUS);
        if (reading >= 0 && GET(rready)) {
            reads[reading][0].address += BUS;
            if (!--reads[reading][0].beats) reads[reading].pop_front();
            reading = -1, active = cycle, read_beats++;
        }
        if (responding && GET(bready)) responses.pop_front(), responding = false;
        if (read_offer.taken(GET(arvalid), GET(arready), read, cycle))
            reads[read.id].push_back(checked(read, GET(arsize), GET(arburst))), pressure[0].transferred();
        if (write_offer.taken(GET(awvalid), GET(awready), write, cycle))
            writes.push_back(checked(write, GET(awsize), GET(awburst))), pressure[1].transferred();
        if (beat_offer.taken(GET(wvalid), GET(wready), beat, cycle))
            beats.push_back(beat), write_credit -= BUS, pressure[2].transferred();
        for (; !writes.empty() && !beats.empty(); beats.pop_front()) commit(writes[0], beats[0]);
    }

    void commit(Burst &burst, const Beat &beat) {
        for (unsigned i = 0; i < BUS; i++) {
            if (!(beat.strobes >> i & 1)) continue;
            uint64_t at = burst.address + i - output;
            if (at >= written.size()) fault("a byte outside the output was written", cycle);
            if (written[at]) fault("a byte of the output was written twice", cycle);
            written[at] = true;
            memory[burst.address + i] = beat.data[i];
        }
        burst.address += BUS, active = cycle, written_beats++;
        if (beat.last != (--burst.beats == 0)) fault("wlast does not end its burst", cycle);
        if (beat.last) writes.pop_front(), responses.push_back(cycle + latency);
    }

    void check_ending() {
        if (!reads[0].empty() || !reads[1].empty() || !writes.empty() || !beats.empty() || !responses.empty())
            fault("it ended with a transfer under way", cycle);
        if (std::count(written.begin(), written.end(), false)) fault("a byte of the output was never written", cycle);
        if (GET(error) != refusing) fault("its error flag does not match the memory's responses", cycle);
    }

    void report() {
        printf("{\"witnessed\": [%llu, %llu, %llu], \"counters\": [", (unsigned long long)cycle,
               (unsigned long long)read_beats * BUS, (unsigned long long)written_beats * BUS);
        for (int i = 0; i < 8; i++) {
            SET(counter_select, i);
            design.settle();
            printf("%s%llu", i ? ", " : "", (unsigned long long)GET(counter_value));
        }
        puts("]}");
    }
};

inline int simulate(Design &design, int count, char **arguments) {
    if (count != 14) return fputs("see testbench.h for the arguments\n", stderr), 2;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    Bench(design, arguments + 1).run();
    return 0;
}
