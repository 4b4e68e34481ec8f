/* A 1-D convolution in C, as a convfuzz worker.
 *
 *   cc -O2 -I scripts examples/c/conv1d.c -o conv1d
 *   convfuzz run --worker ./conv1d
 */
#include "convfuzz_worker.h"

static const char *SUPPORTS =
    "{\"ranks\": [1], \"passes\": [\"fwd\"], \"dtypes\": [\"f32\"],"
    " \"features\": [\"stride\", \"dilation\", \"padding\", \"asymmetric_padding\", \"bias\"]}";

static cf_status conv1d(cf_call *call) {
  int64_t ins = call->in_channels_per_group, field = call->field[0], taps = call->kernel[0];
  float *y = call->result.data;
  for (int64_t sample = 0; sample < call->batch; sample++)
    for (int64_t out = 0; out < call->out_channels_per_group; out++)
      for (int64_t position = 0; position < call->result.shape[2]; position++) {
        float sum = call->bias.data ? call->bias.data[out] : 0;
        for (int64_t in = 0; in < ins; in++)
          for (int64_t tap = 0; tap < taps; tap++) {
            int64_t at = position * call->stride[0] + tap * call->dilation[0] - call->pad_lower[0];
            if (at >= 0 && at < field)
              sum += call->x.data[(sample * ins + in) * field + at] * call->w.data[(out * ins + in) * taps + tap];
          }
        *y++ = sum;
      }
  return CF_OK;
}

int main(void) { return cf_serve("conv1d", "1.0", SUPPORTS, conv1d); }
