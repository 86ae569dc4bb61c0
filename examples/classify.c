/* Loads a model, and runs it from one buffer of the caller's into another. */
#include <stdio.h>
#include <ulna/ulna.h>

int main(int argc, char** argv) {
  if (argc != 2) {
    fputs("usage: classify_c digits.onnx\n", stderr);
    return 2;
  }
  /* A dark stroke down the middle of a white picture. */
  float pixels[64];
  for (int i = 0; i < 64; ++i) pixels[i] = i % 8 == 3 || i % 8 == 4 ? 0.0F : 1.0F;
  float scores[10];
  const ulna_tensor input = {ULNA_FLOAT32, 4, {1, 1, 8, 8}, pixels};
  const ulna_tensor output = {ULNA_FLOAT32, 2, {1, 10}, scores};

  ulna_model* model = NULL;
  ulna_session* session = NULL;
  ulna_status status = ulna_model_load(argv[1], NULL, &model);
  if (status == ULNA_OK) status = ulna_session_create(model, &session);
  if (status == ULNA_OK) status = ulna_session_run_into(session, &input, 1, &output, 1);
  ulna_session_free(session);
  ulna_model_free(model);
  if (status != ULNA_OK) {
    fprintf(stderr, "%s\n", ulna_last_error());
    return 1;
  }

  int best = 0;
  for (int digit = 1; digit < 10; ++digit)
    if (scores[digit] > scores[best]) best = digit;
  printf("this is a %d\n", best);
  return 0;
}
