// Runs one operation without ggml. It serves builds that Python cannot load, because they are
// sanitized or made for another CPU.
//
//     runner ISA THREADS matmul FORMAT PACKS < weights input experts bands output > output
//     runner ISA THREADS sigmoid|gelu < input output > output
//     runner ISA THREADS delta_net < queries keys values log_decays rates states output > output
//     runner ISA THREADS delta_layer KEY_HEADS < taps inputs log_decays rates windows states output > outputs
//     runner ISA THREADS attention KEY_FORMAT VALUE_FORMAT SCALE SOFT_CAP
//         < queries keys values mask cells sinks output > output
//
// An operand arrives as five int64 values (its four sizes and the bytes in a row), followed by its
// rows. An absent operand has five zeros. Each operand gets an allocation of exactly its size, so
// that a sanitizer sees any stray access.
#include <algorithm>
#include <barrier>
#include <cstdio>
#include <cstdlib>
#include <list>
#include <string>
#include <thread>
#include <vector>

#include "kernels.h"

using namespace paceline;

static std::list<std::vector<char>> allocations;

static char * allocate(size_t size) { return allocations.emplace_back(size, '\xff').data(); }

static View read_operand() {
    int64_t header[5];
    if (fread(header, sizeof header, 1, stdin) != 1) abort();
    View view;
    std::copy_n(header, 4, view.shape);
    view.stride[1] = header[4];
    for (int i = 2; i < 4; i++) view.stride[i] = view.stride[i - 1] * view.shape[i - 1];
    if (const size_t size = view.stride[3] * view.shape[3];
        size && fread(view.data = allocate(size), size, 1, stdin) != 1)
        abort();
    return view;
}

template <class Kernel, class Op> static void run(const Kernel & kernel, const Op & op, int n_threads) {
    // A team of four or more gets fewer threads than were planned, as can happen with OpenMP.
    const int n_planned = n_threads + n_threads / 4;
    char * scratch = allocate(kernel.scratch_bytes(op, n_planned));
    std::vector<Backlog> backlogs(n_threads);
    std::barrier barrier(n_threads);
    const auto wait = [](void * at) { static_cast<std::barrier<> *>(at)->arrive_and_wait(); };
    std::vector<std::thread> threads;
    for (int rank = 0; rank < n_threads; rank++) {
        threads.emplace_back([&, rank] {
            kernel.run(op, {rank, n_threads, n_planned, backlogs.data(), wait, &barrier}, scratch);
        });
    }
    for (std::thread & thread : threads) thread.join();
    fwrite(op.output.data, op.output.stride[3], op.output.shape[3], stdout);
}

// Runs two passes on the same inputs. Of the first, sequence i keeps its first token and i drafted ones.
static void run_delta_layer(const Kernels & kernels, int n_key_heads, int n_threads) {
    DeltaLayer op;
    op.taps = read_operand().row<float>(0);
    for (View * view : {&op.inputs, &op.log_decays, &op.rates, &op.windows, &op.states, &op.output})
        *view = read_operand();
    op.size = op.output.shape[0], op.n_heads = op.output.shape[1], op.n_key_heads = n_key_heads;
    op.max_pending = op.n_drafted = op.inputs.shape[1] - 1;
    std::vector<DeltaLayer::Pending> pending(op.inputs.shape[2]);
    for (auto & one : pending)
        one.rows = reinterpret_cast<float *>(allocate(op.max_pending * op.pending_floats() * sizeof(float)));
    op.pending = pending.data();
    run(*kernels.delta_layer, op, n_threads);
    for (size_t i = 0; i < pending.size(); i++) pending[i].count = i;
    run(*kernels.delta_layer, op, n_threads);
}

int main(int, char ** argv) {
    const Kernels * kernels = nullptr;
    for (int i = 0; (kernels = usable_kernels(i)) && kernels->isa != std::string(argv[1]);) i++;
    if (!kernels) return 2;
    if (argv[3] == std::string("matmul")) {
        MatMul op = {Format(atoi(argv[4])), read_operand(), read_operand(), {}, read_operand()};
        const View bands = read_operand();
        op.bands = {bands.row<int32_t>(0), size_t(bands.shape[0])};
        op.output = read_operand();
        if (kernels->matmul->placement(op.format, op.weights.shape[0]) == Placement::BEST_PACKED &&
            atoi(argv[5])) {
            char * packed = allocate(kernels->matmul->packed_bytes(op.format, op.weights));
            for (int part = 0; part < 3; part++)
                kernels->matmul->pack(op.format, op.weights, reinterpret_cast<uint8_t *>(packed), part, 3);
            op.weights.data = packed, op.is_packed = true;
        }
        run(*kernels->matmul, op, atoi(argv[2]));
    } else if (argv[3] == std::string("sigmoid") || argv[3] == std::string("gelu")) {
        const auto function = argv[3] == std::string("gelu") ? Activation::GELU : Activation::SIGMOID;
        run(*kernels->activation, Activation{function, read_operand(), read_operand()}, atoi(argv[2]));
    } else if (argv[3] == std::string("delta_net")) {
        const auto next = read_operand;
        run(*kernels->delta_net, DeltaNet{next(), next(), next(), next(), next(), next(), next()},
            atoi(argv[2]));
    } else if (argv[3] == std::string("delta_layer")) {
        run_delta_layer(*kernels, atoi(argv[4]), atoi(argv[2]));
    } else {
        Attention op = {Format(atoi(argv[4])),
                        Format(atoi(argv[5])),
                        read_operand(),
                        read_operand(),
                        read_operand(),
                        read_operand(),
                        read_operand(),
                        {},
                        read_operand().row<float>(0),
                        float(atof(argv[6])),
                        float(atof(argv[7]))};
        op.output = read_operand();
        if (!kernels->attention->accepts(op)) return 3;
        run(*kernels->attention, op, atoi(argv[2]));
    }
}
