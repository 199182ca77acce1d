/* The new state of a recurrent cell, in one pass over its product. Float weights get the
   precise gates, and integer weights the rough ones. */
#include "gates.c"

/* `gates` has the input, forget, cell and output gate of each unit in turn.
   `tanh_steps` turns the cell's state into steps of the table that `activate` reads. */
#define LSTM_GATES(name, activate, tanh_steps) \
KERNEL void name(float *h, float *c, const float *gates, const float *old_c, int units) { \
    do { \
        start_loads(); \
        float t[4] = {loaded(gates), loaded(gates + 1), loaded(gates + 2)}; \
        float old = loaded(old_c); \
        activate(t, 3, 2); \
        float input = t[0], forget = t[1], candidate = t[2]; \
        float added = times(input, candidate), kept = times(forget, old); \
        gates = four_further(gates); \
        float cell = plus(kept, added); \
        t[0] = loaded(gates - 1); \
        t[1] = times(cell, tanh_steps); \
        activate(t, 2, 1); \
        *c++ = cell; \
        *h++ = times(t[0], t[1]); \
        old_c++; \
    } while (--units); \
}

LSTM_GATES(op_lstm_gates, precise_gates, -8.0f)

LSTM_GATES(op_lstm_gates_rough, rough_gates, 24.0f)

/* `gates` has the reset and update gate of each unit in turn. Then come the input's
   shares of the new gates, and then the state's. */
#define GRU_GATES(name, activate) \
KERNEL void name(float *h, const float *gates, const float *old_h, int units) { \
    const float *of_x = gates + 2 * units, *of_h = of_x + units; \
    do { \
        start_loads(); \
        float t[4] = {loaded(gates), loaded(gates + 1)}; \
        float x_share = loaded(of_x), h_share = loaded(of_h), old = loaded(old_h); \
        activate(t, 2, 2); \
        float reset = t[0], update = t[1]; \
        t[0] = plus(x_share, times(reset, h_share)); \
        activate(t, 1, 0); \
        float candidate = t[0]; \
        *h++ = plus(candidate, times(update, minus(old, candidate))); \
        gates += 2, of_x++, of_h++, old_h++; \
    } while (--units); \
}

GRU_GATES(op_gru_gates, precise_gates)

GRU_GATES(op_gru_gates_rough, rough_gates)

/* `sigmoids` is 1 for a sigmoid, and 0 for a tanh. */
#define RNN_GATES(name, activate, sigmoids) \
KERNEL void name(float *h, const float *gates, int units) { \
    do { \
        float t[4] = {loaded(gates++)}; \
        activate(t, 1, sigmoids); \
        *h++ = t[0]; \
    } while (--units); \
}

RNN_GATES(op_rnn_gates, precise_gates, 0)

RNN_GATES(op_rnn_gates_rough, rough_gates, 0)

RNN_GATES(op_sigmoid_gates, precise_gates, 1)

RNN_GATES(op_sigmoid_gates_rough, rough_gates, 1)

KERNEL void op_relu_gates(float *h, const float *gates, int units) {
    for (int i = 0; i < units; i++) h[i] = larger(gates[i], 0.0f);
}
