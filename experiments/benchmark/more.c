/* Two more workloads as plain C loops: Q-learning, float64, random ties, all cores.
 *
 * "cliff" runs STEPS / 20 episodes of the cliff walk. "decay" runs the small track with alpha = 1 / n^0.8.
 *
 * Build:  gcc -O3 -march=native -fopenmp more.c -o more -lm
 * Run:    ./more cliff|decay RUNS STEPS       prints steps per second and the mean reward
 */
#include <math.h>
#include <omp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static inline double uniform(uint64_t *state) { /* SplitMix64 */
  uint64_t z = *state += 0x9e3779b97f4a7c15;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
  z = (z ^ z >> 27) * 0x94d049bb133111eb;
  return (int64_t)((z ^ z >> 31) >> 11) * 0x1p-53;
}

static inline int choose(const double *row, int n, uint64_t *rng) {
  if (uniform(rng) < 0.1) return uniform(rng) * n;
  int action = 0;
  for (int a = 1, tied = 1; a < n; a++) {
    if (row[a] > row[action]) action = a, tied = 1;
    else if (row[a] == row[action] && uniform(rng) * ++tied < 1) action = a;
  }
  return action;
}

static inline double best(const double *row, int n) {
  double most = row[0];
  for (int a = 1; a < n; a++) most = row[a] > most ? row[a] : most;
  return most;
}

static double cliff(uint64_t rng, int episodes, long *steps) {
  double q[48][4] = {0}, total = 0;
  for (int episode = 0; episode < episodes; episode++)
    for (int state = 36, next; state != 47; state = next, ++*steps) {
      int action = choose(q[state], 4, &rng);
      int row = state / 12 + (action == 2) - (action == 0), column = state % 12 + (action == 1) - (action == 3);
      next = row < 0 || row > 3 || column < 0 || column > 11 ? state : row * 12 + column;
      double reward = -1;
      if (next > 36 && next < 47) next = 36, reward = -100;
      q[state][action] += 0.1 * (reward + best(q[next], 4) - q[state][action]);
      total += reward;
    }
  return total;
}

static double decay(uint64_t rng, int length, long *steps) {
  double q[10][3] = {0}, total = 0;
  int visits[10][3] = {0};
  for (int state = uniform(&rng) * 10, next; *steps < length; state = next, ++*steps) {
    int action = choose(q[state], 3, &rng);
    next = uniform(&rng) < 0.05 ? (int)(uniform(&rng) * 10) : (state + action + 9) % 10;
    double reward = (action != 1) & (uniform(&rng) * 10 < next + 1);
    q[state][action] += pow(++visits[state][action], -0.8) * (reward + 0.95 * best(q[next], 3) - q[state][action]);
    total += reward;
  }
  return total;
}

int main(int argc, char **argv) {
  if (argc != 4) return fprintf(stderr, "usage: more cliff|decay RUNS STEPS\n"), 2;
  int runs = atoi(argv[2]), length = atoi(argv[3]);
  double reward = 0, taken = 0, began = omp_get_wtime();
#pragma omp parallel for reduction(+ : reward, taken)
  for (int run = 0; run < runs; run++) {
    uint64_t seed = run, rng = uniform(&seed) * 0x1p63;
    long steps = 0;
    double total = strcmp(argv[1], "cliff") ? decay(rng, length, &steps) : cliff(rng, length / 20, &steps);
    reward += total / steps, taken += steps;
  }
  printf("%.0f %.4f\n", taken / (omp_get_wtime() - began), reward / runs);
}
