fusewire_test(diagnosis SOURCES diagnosis.c LIBS fw_tools)
fusewire_test(tolerance SOURCES tolerance.c LIBS fw_tools)
fusewire_test(trial SOURCES trial.c LIBS fw_tools)
fusewire_pytest(commands ARGS test_commands.py test_attention.py)
fusewire_pytest(doctor ARGS -o pythonpath=${PROJECT_SOURCE_DIR}/tests/kernels test_tmem.py)
fusewire_pytest(reproducers ARGS test_reproducers.py)
fusewire_pytest(reproducers_cuda LABELS gpu ARGS test_reproducers_gpu.py)

add_library(faulty_jit MODULE faulty_jit.c)
