/* A CBLAS has one thread count for the whole process, which others in it may use too. So products
 * that want the same count run together, the rest wait, and the last puts back what was there. */
#ifndef FW_RUNTIME_CPU_CBLAS_THREADS_H
#define FW_RUNTIME_CPU_CBLAS_THREADS_H

/* Comes first, and once. With a library that has no such count, the other two do nothing. */
void cblas_threads_bind(void *library);

/* These surround a product. 0 leaves the count as it is. */
void cblas_threads_begin(int threads);
void cblas_threads_end(void);

#endif
