set(without_torch test_calls.py test_definition.py test_sdpfa.py test_simulate.py
                  test_attention_faults.py test_sharing.py test_public_names.py test_views.py)
set(with_torch test_libraries.py test_ops.py test_indices.py test_view_libraries.py
               dynamo/test_dynamo_ops.py dynamo/test_dynamo_updates.py dynamo/test_dynamo_attention.py)
list(APPEND with_torch test_dtypes.py dynamo/test_dynamo_dtypes.py)
list(APPEND with_torch dynamo/test_dynamo_sorting.py)
set(beside_eager dynamo/test_dynamo_memory.py dynamo/test_dynamo_numerics.py dynamo/test_dynamo_errors.py
                 dynamo/test_dynamo_autograd.py dynamo/test_dynamo_decompositions.py
                 dynamo/test_dynamo_coverage.py)
list(APPEND beside_eager dynamo/test_dynamo_scans.py)
list(APPEND beside_eager dynamo/test_dynamo_subscripts.py dynamo/test_dynamo_control.py)

fusewire_pytest(python ARGS ${without_torch})
if(FUSEWIRE_SANITIZE AND FUSEWIRE_PYTHON)
  # Python was not built with the sanitizers, and frees little at its exit.
  execute_process(COMMAND ${CMAKE_C_COMPILER} -print-file-name=libasan.so OUTPUT_VARIABLE asan
                  OUTPUT_STRIP_TRAILING_WHITESPACE)
  set_property(TEST python APPEND PROPERTY ENVIRONMENT
               LD_PRELOAD=${asan} ASAN_OPTIONS=detect_leaks=0 PYTHONMALLOC=malloc)
  return()
endif()

fusewire_pytest(torch ARGS ${with_torch})
fusewire_pytest(eager ARGS ${beside_eager})
fusewire_pytest(random_programs ARGS test_random_programs.py)
fusewire_pytest(models ARGS dynamo/test_checkpoints.py test_model_benchmark.py)
fusewire_pytest(eager_cuda LABELS gpu ARGS --device cuda ${beside_eager} dynamo/test_dynamo_streams.py
                test_random_programs.py)
fusewire_pytest(models_cuda LABELS gpu ARGS --device cuda dynamo/test_checkpoints.py test_model_benchmark.py)
fusewire_pytest(training ARGS dynamo/test_training.py)
fusewire_pytest(torch_cuda LABELS gpu ARGS --device cuda ${with_torch} test_streams.py
                test_attention_faults.py)
fusewire_pytest(training_cuda LABELS gpu ARGS --device cuda dynamo/test_training.py)
fusewire_pytest(triton ARGS test_triton.py)
fusewire_pytest(packages ARGS test_packages.py)
