package main

import (
	"bytes"
	"context"
	"io"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
)

func connectS3(bucket wire.Bucket) (*minio.Client, error) {
	return minio.New(bucket.Address, &minio.Options{
		Creds:      credentials.NewStaticV4(bucket.AccessKey, bucket.SecretKey, ""),
		Region:     "us-east-1",
		MaxRetries: 1,
	})
}

// createBucket can be repeated while the server starts.
func createBucket(ctx context.Context, bucket wire.Bucket) (nothing, error) {
	s3, err := connectS3(bucket)
	if err != nil {
		return nothing{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	if exists, err := s3.BucketExists(ctx, bucket.Name); exists || err != nil {
		return nothing{}, err
	}
	return nothing{}, s3.MakeBucket(ctx, bucket.Name, minio.MakeBucketOptions{})
}

// removeBucket relies on SeaweedFS, which removes a bucket with all that is in it.
func removeBucket(ctx context.Context, bucket wire.Bucket) (nothing, error) {
	s3, err := connectS3(bucket)
	if err != nil {
		return nothing{}, err
	}
	return nothing{}, s3.RemoveBucket(ctx, bucket.Name)
}

func listBucket(ctx context.Context, bucket wire.Bucket) ([]string, error) {
	s3, err := connectS3(bucket)
	if err != nil {
		return nil, err
	}
	var keys []string
	for object := range s3.ListObjectsIter(ctx, bucket.Name, minio.ListObjectsOptions{Recursive: true}) {
		if object.Err != nil {
			return nil, object.Err
		}
		keys = append(keys, object.Key)
	}
	return keys, nil
}

func getObject(ctx context.Context, object wire.Object) ([]byte, error) {
	s3, err := connectS3(object.Bucket)
	if err != nil {
		return nil, err
	}
	body, err := s3.GetObject(ctx, object.Bucket.Name, object.Key, minio.GetObjectOptions{})
	if err != nil {
		return nil, err
	}
	defer body.Close()
	return io.ReadAll(body)
}

func putObject(ctx context.Context, object wire.Object) (nothing, error) {
	s3, err := connectS3(object.Bucket)
	if err != nil {
		return nothing{}, err
	}
	_, err = s3.PutObject(ctx, object.Bucket.Name, object.Key, bytes.NewReader(object.Data), int64(len(object.Data)), minio.PutObjectOptions{})
	return nothing{}, err
}
