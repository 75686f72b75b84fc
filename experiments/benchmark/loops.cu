/* The work of loops.c on the small track as a hand-written CUDA kernel: one run a thread, float64, random ties.
 *
 * Build:  nvcc -O3 -arch=native loops.cu -o loops
 * Run:    ./loops RUNS STEPS                  prints steps per second and the mean reward
 */
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <vector>

constexpr int STATES = 10, ACTIONS = 3, THREADS = 64;
constexpr double ALPHA = 0.015, EPSILON = 0.1, GAMMA = 0.95, SLIP = 0.05, WORD = 4294967296.0;

struct Xoshiro { /* xoshiro128+, seeded by SplitMix64 */
  uint32_t x[4];
  __device__ Xoshiro(uint64_t seed) {
    for (int k = 0; k < 4; k++) {
      uint64_t z = (4 * seed + k + 1) * 0x9e3779b97f4a7c15;
      z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
      z = (z ^ z >> 27) * 0x94d049bb133111eb;
      x[k] = z ^ z >> 31;
    }
  }
  __device__ uint32_t operator()() {
    uint32_t word = x[0] + x[3], shifted = x[1] << 9;
    x[2] ^= x[0], x[3] ^= x[1], x[1] ^= x[2], x[0] ^= x[3];
    x[2] ^= shifted, x[3] = x[3] << 11 | x[3] >> 21;
    return word;
  }
};

__global__ void learn(double *rewards, int runs, int steps) {
  __shared__ double q[STATES][ACTIONS][THREADS];
  int me = threadIdx.x, run = blockIdx.x * THREADS + me, total = 0;
  if (run >= runs) return;
  for (int s = 0; s < STATES; s++)
    for (int a = 0; a < ACTIONS; a++) q[s][a][me] = 0;
  Xoshiro draw(run);
  int state = __umulhi(draw(), STATES);
  for (int t = 0; t < steps; t++) {
    double down = q[state][0][me], stay = q[state][1][me], up = q[state][2][me], best = fmax(down, fmax(stay, up));
    bool explore = draw() < uint32_t(EPSILON * WORD);
    int first = explore || down == best, second = first + (explore || stay == best);
    int pick = __umulhi(draw(), second + (explore || up == best)), action = (first <= pick) + (second <= pick);
    int next = state + action - 1, anywhere = __umulhi(draw(), STATES);
    next = draw() < uint32_t(SLIP * WORD) ? anywhere : next < 0 ? STATES - 1 : next == STATES ? 0 : next;
    int reward = (int(__umulhi(draw(), STATES)) <= next) & (action != 1);
    down = q[next][0][me], stay = q[next][1][me], up = q[next][2][me];
    double value = EPSILON / ACTIONS * (down + stay + up) + (1 - EPSILON) * fmax(down, fmax(stay, up));
    q[state][action][me] += ALPHA * (reward + GAMMA * value - q[state][action][me]);
    state = next, total += reward;
  }
  rewards[run] = double(total) / steps;
}

int main(int argc, char **argv) {
  if (argc != 3) return fprintf(stderr, "usage: loops RUNS STEPS\n"), 2;
  int runs = atoi(argv[1]), steps = atoi(argv[2]), blocks = (runs + THREADS - 1) / THREADS;
  std::vector<double> rewards(runs);
  double *on_card;
  cudaMalloc(&on_card, runs * sizeof(double));
  learn<<<blocks, THREADS>>>(on_card, runs, 1);
  cudaDeviceSynchronize();
  auto began = std::chrono::steady_clock::now();
  learn<<<blocks, THREADS>>>(on_card, runs, steps);
  cudaMemcpy(rewards.data(), on_card, runs * sizeof(double), cudaMemcpyDeviceToHost);
  std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - began;
  if (cudaError_t error = cudaGetLastError()) return fprintf(stderr, "%s\n", cudaGetErrorString(error)), 1;
  printf("%.0f %.4f\n", double(runs) * steps / seconds.count(), std::accumulate(rewards.begin(), rewards.end(), 0.0) / runs);
}
