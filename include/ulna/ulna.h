/* ulna from C99, and from any language that can call C.
 *
 * A function that can fail returns a status, and leaves a message for ulna_last_error. Texts end with a NUL. What is
 * passed in is needed only during the call, unless its comment says otherwise. Each *_free accepts NULL. */
#ifndef ULNA_ULNA_H_
#define ULNA_ULNA_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef int32_t ulna_status;
enum {
  ULNA_OK = 0,
  ULNA_WRONG_CALL = 1,  /* A null pointer, an index out of range, an unknown name, or an input that does not fit. */
  ULNA_LOAD_FAILED = 2, /* A model or plug-in can't be read, or can't be prepared with these options. */
  ULNA_RUN_FAILED = 3,  /* A node failed, memory ran out, or a result does not fit its buffer. */
  ULNA_CANCELLED = 4    /* The session's cancel callback said so. */
};

/* The cause of this thread's latest failure, or "". It lasts until the thread's next failure. */
const char* ulna_last_error(void);
/* "MAJOR.MINOR.PATCH" */
const char* ulna_version(void);

/* Tensors */

typedef int32_t ulna_dtype;
enum {
  ULNA_FLOAT32 = 1,
  ULNA_FLOAT16 = 2,
  ULNA_BFLOAT16 = 3,
  ULNA_FLOAT64 = 4,
  ULNA_INT8 = 5,
  ULNA_UINT8 = 6,
  ULNA_INT16 = 7,
  ULNA_UINT16 = 8,
  ULNA_INT32 = 9,
  ULNA_UINT32 = 10,
  ULNA_INT64 = 11,
  ULNA_UINT64 = 12,
  ULNA_BOOL = 13
};

enum { ULNA_MAX_RANK = 8, ULNA_OPEN = -1 };

/* Dense row-major elements. A quantized tensor holds its stored integers. ulna never writes to an input. */
typedef struct ulna_tensor {
  ulna_dtype dtype;
  int32_t rank;
  int64_t shape[ULNA_MAX_RANK];
  void* data;
} ulna_tensor;

/* An input or output. Its pointers last as long as the model. */
typedef struct ulna_tensor_info {
  const char* name;
  /* Without data. A dimension, or the rank, is ULNA_OPEN if only a run settles it. */
  ulna_tensor tensor;
  /* real = (stored - zero point) * scale. The count is 0 without quantization, and 1 for the whole tensor. Otherwise
   * there is an entry for each index along `axis`, or, if `block` is not 0, for every `block` of them. */
  size_t scale_count;
  const float* scales;
  const int32_t* zero_points;
  int32_t axis;
  int64_t block;
} ulna_tensor_info;

/* The bytes of the tensor's elements. It fails if the rank or a dimension is open. */
ulna_status ulna_tensor_size(const ulna_tensor* tensor, size_t* size);

/* Options: the fields of ulna::Options in model.h. Names of backends, nodes and tensors are checked by the load. */

typedef struct ulna_options ulna_options;

ulna_status ulna_options_create(ulna_options** options);
void ulna_options_free(ulna_options* options);

ulna_status ulna_options_set_threads(ulna_options* options, int threads);
/* In order of preference: "opencl,cpu". */
ulna_status ulna_options_set_backends(ulna_options* options, const char* names);
/* "f32", "fast", "bf16" or "f16" */
ulna_status ulna_options_set_precision(ulna_options* options, const char* precision);
ulna_status ulna_options_set_optimize(ulna_options* options, int optimize);
ulna_status ulna_options_set_signature(ulna_options* options, const char* signature);
ulna_status ulna_options_set_max_nodes(ulna_options* options, int64_t count);
ulna_status ulna_options_set_max_memory(ulna_options* options, int64_t bytes);
/* Each run's output is the next run's input. */
ulna_status ulna_options_add_state(ulna_options* options, const char* output, const char* input);
/* Fixes an input, or gives a state its first value. */
ulna_status ulna_options_add_constant(ulna_options* options, const char* input, const ulna_tensor* value);
ulna_status ulna_options_add_hint(ulna_options* options, const char* node, const char* backend);
ulna_status ulna_options_add_backend_option(ulna_options* options, const char* backend, const char* key,
                                            const char* value);

/* Models: immutable, so any number of threads may use one. */

typedef struct ulna_model ulna_model;

/* `options` may be NULL. After a failure, *model is NULL. */
ulna_status ulna_model_load(const char* path, const ulna_options* options, ulna_model** model);
ulna_status ulna_model_load_bytes(const void* bytes, size_t size, const ulna_options* options, ulna_model** model);
/* Its sessions stay usable. */
void ulna_model_free(ulna_model* model);

/* In the file's order. */
size_t ulna_model_input_count(const ulna_model* model);
size_t ulna_model_output_count(const ulna_model* model);
ulna_status ulna_model_input(const ulna_model* model, size_t index, ulna_tensor_info* info);
ulna_status ulna_model_output(const ulna_model* model, size_t index, ulna_tensor_info* info);
/* The name of a class, or an entry of the file's metadata, for as long as the model lasts. NULL if there is none. */
const char* ulna_model_label(const ulna_model* model, size_t index);
const char* ulna_model_metadata(const ulna_model* model, const char* key);

/* Sessions: the memory and state of one stream of runs, for one thread at a time. */

typedef struct ulna_session ulna_session;

ulna_status ulna_session_create(const ulna_model* model, ulna_session** session);
void ulna_session_free(ulna_session* session);

/* Fills in `outputs`. Their elements belong to the session, until it is freed or this call next succeeds on it. */
ulna_status ulna_session_run(ulna_session* session, const ulna_tensor* inputs, size_t input_count, ulna_tensor* outputs,
                             size_t output_count);
/* Writes into the caller's buffers, which must have the results' dtypes and shapes, and not overlap the inputs. */
ulna_status ulna_session_run_into(ulna_session* session, const ulna_tensor* inputs, size_t input_count,
                                  const ulna_tensor* outputs, size_t output_count);
/* For real time: from now on, ulna_session_run_into on aligned inputs of these shapes makes no allocation, lock or
 * system call. Their data is not read. It fails, naming the node, if the model can't comply. */
ulna_status ulna_session_prepare(ulna_session* session, const ulna_tensor* inputs, size_t input_count);
/* Each later run calls it now and then, on its own thread, and ends with ULNA_CANCELLED unless it returns 0. NULL
 * removes it. */
ulna_status ulna_session_set_cancel_callback(ulna_session* session, int (*should_cancel)(void* user), void* user);
/* Puts the state back to its start. */
ulna_status ulna_session_reset(ulna_session* session);

/* The whole process. Any thread may call these callbacks, with the `user` that came with them. */

typedef int32_t ulna_severity;
enum { ULNA_DEBUG = 0, ULNA_INFO = 1, ULNA_WARNING = 2 };

/* Messages are dropped while the callback is NULL. */
ulna_status ulna_set_log_callback(void (*callback)(void* user, ulna_severity severity, const char* message),
                                  void* user);

/* The source of host memory for weights, arenas, state and outputs from now on. Two NULLs bring back the C library.
 * `allocate` returns NULL if it has none. Each block goes back to the allocator that gave it. */
ulna_status ulna_set_allocator(void* (*allocate)(void* user, size_t size, size_t alignment),
                               void (*release)(void* user, void* block, size_t size), void* user);

/* Registers the backend in a file, or those in a folder. */
ulna_status ulna_load_plugins(const char* path);

#ifdef __cplusplus
}
#endif

#endif /* ULNA_ULNA_H_ */
