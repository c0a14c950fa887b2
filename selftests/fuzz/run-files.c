// SPDX-License-Identifier: MIT
/* Runs a target on the files named, so that a finding can be debugged without libFuzzer. */
#include "selftests/fuzz/fuzz.h"

int main(int argc, char **argv)
{
	static uint8_t data[MiB];

	for (int i = 1; i < argc; i++) {
		FILE *file = fopen(argv[i], "re");

		require(file);
		LLVMFuzzerTestOneInput(data, fread(data, 1, sizeof(data), file));
		fclose(file);
	}
	return 0;
}
