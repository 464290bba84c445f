// This header targets AVX-512 with VNNI.
#pragma once

#include "isa/vectors512.h"

#define VNNI_ENCODING ""
#include "isa/vnni_dot.h"
